---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: tagpolicies.bulkhead.dev
spec:
  group: bulkhead.dev
  names:
    categories:
    - bulkhead
    kind: TagPolicy
    listKind: TagPolicyList
    plural: tagpolicies
    singular: tagpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: TagPolicy says which cloud tags an instance gets from the pods
          that run on it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: TagPolicySpec bounds the tags that pods may bring about.
            properties:
              annotationKeys:
                description: |-
                  AnnotationKeys are the tags that a pod may set with the annotation tags.bulkhead.dev/<key>.
                  One that ends in * is a prefix.
                items:
                  maxLength: 63
                  type: string
                  x-kubernetes-validations:
                  - message: must be the name part of an annotation key, such as Application,
                      or a prefix such as app-*
                    rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?|([A-Za-z0-9][-A-Za-z0-9_.]*)?[*])$')
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
              nodeSelector:
                description: NodeSelector selects the nodes whose instances are tagged.
                  Omitted, it selects all.
                properties:
                  matchExpressions:
                    description: MatchExpressions must all hold.
                    items:
                      description: LabelRequirement is one condition on a label.
                      properties:
                        key:
                          description: Key names the label.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be a label key, such as company.com/team
                            rule: '!format.qualifiedName().validate(self).hasValue()'
                        operator:
                          description: Operator relates the label to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: Values go with In and NotIn.
                          items:
                            description: LabelValue is a valid label value. It may
                              be empty.
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 512
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      description: LabelValue is a valid label value. It may be empty.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: MatchLabels must all be present, with these values.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label key, such as company.com/team
                      rule: self.all(k, !format.qualifiedName().validate(k).hasValue())
                type: object
                x-kubernetes-map-type: atomic
              removeAfter:
                default: 10m
                description: RemoveAfter is how long a tag outlasts the last pod that
                  gave it.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 0s, 10m or 1h30m
                  rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(h|m|s|ms))+$')
              tags:
                description: Tags take their values from what pods already have. Where
                  not all fit, earlier ones win.
                items:
                  description: TagRule makes one tag.
                  properties:
                    from:
                      description: From is where its value comes from.
                      properties:
                        namespaceLabel:
                          description: NamespaceLabel is a label of the pod's namespace.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be a label key, such as company.com/team
                            rule: '!format.qualifiedName().validate(self).hasValue()'
                        podAnnotation:
                          description: PodAnnotation is an annotation of the pod.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be a label key, such as company.com/team
                            rule: '!format.qualifiedName().validate(self).hasValue()'
                        podLabel:
                          description: PodLabel is a label of the pod.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be a label key, such as company.com/team
                            rule: '!format.qualifiedName().validate(self).hasValue()'
                        tenancyKey:
                          description: TenancyKey is a key of the pod's tenancy.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be a label key, such as company.com/team
                            rule: '!format.qualifiedName().validate(self).hasValue()'
                      type: object
                      x-kubernetes-validations:
                      - message: exactly one of the fields in [tenancyKey podLabel
                          podAnnotation namespaceLabel] must be set
                        rule: (has(self.tenancyKey)?1:0)+(has(self.podLabel)?1:0)+(has(self.podAnnotation)?1:0)+(has(self.namespaceLabel)?1:0)
                          == 1
                    key:
                      description: Key is the tag's key.
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: 'must be letters, digits, inner spaces and + - =
                          . _ : / @'
                        rule: self.matches('^[\\pL\\pN+=._:/@-]([\\pL\\pN +=._:/@-]*[\\pL\\pN+=._:/@-])?$')
                  required:
                  - from
                  - key
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
            type: object
            x-kubernetes-validations:
            - message: give annotationKeys, tags or both
              rule: (has(self.annotationKeys) && size(self.annotationKeys) > 0) ||
                (has(self.tags) && size(self.tags) > 0)
          status:
            description: TagPolicyStatus is what the controller last saw.
            properties:
              conditions:
                description: Conditions has Ready.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
