---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodeannouncements.bulkhead.dev
spec:
  group: bulkhead.dev
  names:
    categories:
    - bulkhead
    kind: NodeAnnouncement
    listKind: NodeAnnouncementList
    plural: nodeannouncements
    singular: nodeannouncement
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.applied
      name: Applied
      type: integer
    - jsonPath: .status.refused
      name: Refused
      type: integer
    - jsonPath: .status.contradicted
      name: Contradicted
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: NodeAnnouncement holds the labels that a node says it should
          have. It is named after the node.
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
            description: NodeAnnouncementSpec is what the labeler writes.
            properties:
              labels:
                additionalProperties:
                  type: string
                description: Labels are the node's labels.
                maxProperties: 256
                type: object
                x-kubernetes-validations:
                - message: a key has at most 317 characters, and a value 63
                  rule: self.all(k, size(k) <= 317 && size(self[k]) <= 63)
              sources:
                description: Sources say where the labels came from, so that one which
                  fails after a restart withdraws nothing.
                items:
                  description: LabelSource is one source's part in an announcement.
                  properties:
                    keys:
                      description: Keys are its labels' keys.
                      items:
                        maxLength: 317
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    name:
                      description: Name names the source.
                      maxLength: 63
                      type: string
                    pending:
                      description: Pending are the key prefixes under which it has
                        more to come. The empty prefix is any key.
                      items:
                        maxLength: 317
                        type: string
                      maxItems: 8
                      type: array
                      x-kubernetes-list-type: atomic
                    problems:
                      description: Problems are the first things that it could not
                        read.
                      items:
                        maxLength: 512
                        type: string
                      maxItems: 10
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
          status:
            description: NodeAnnouncementStatus is the controller's answer.
            properties:
              applied:
                description: Applied counts the labels that the node has.
                format: int32
                type: integer
              contradicted:
                description: Contradicted counts those that another writer changed
                  or removed.
                format: int32
                type: integer
              labels:
                description: Labels has the verdict on each.
                items:
                  description: LabelVerdict is the verdict on one label.
                  properties:
                    key:
                      description: Key is the label's key.
                      type: string
                    message:
                      description: Message explains any verdict but Applied.
                      type: string
                    verdict:
                      description: Verdict is Applied, Contradicted, NotPermitted,
                        Protected, Reserved, WouldDrift or Invalid.
                      type: string
                  required:
                  - key
                  - verdict
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              lesson:
                description: Lesson is what this node teaches about others like it,
                  if anything.
                properties:
                  capacityType:
                    description: CapacityType is its capacity type, such as spot.
                    type: string
                  instanceType:
                    description: InstanceType is the node's instance type.
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels are those that a rule with provision permits.
                    type: object
                  nodeClass:
                    description: NodeClass is the class, as group/kind/name.
                    type: string
                required:
                - capacityType
                - instanceType
                - nodeClass
                type: object
              observedGeneration:
                description: ObservedGeneration is the generation that was judged.
                format: int64
                type: integer
              refused:
                description: Refused counts those that it may not have.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
