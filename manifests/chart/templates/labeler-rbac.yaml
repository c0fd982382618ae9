{{- if .Values.labeler.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: bulkhead-labeler, namespace: bulkhead-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: bulkhead-labeler}
rules:
- {apiGroups: [bulkhead.dev], resources: [nodeannouncements], verbs: [list, watch, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bulkhead-labeler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bulkhead-labeler}
subjects: [{kind: ServiceAccount, name: bulkhead-labeler, namespace: bulkhead-system}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: bulkhead-labeler}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [bulkhead.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [nodeannouncements]}
  matchConditions:
  - name: labeler
    expression: request.userInfo.username == "system:serviceaccount:bulkhead-system:bulkhead-labeler"
  validations:
  - expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) == [object.metadata.name]
    message: a labeler may announce only for the node that its pod runs on
    reason: Forbidden
  - expression: >-
      object.metadata.?finalizers.orValue([]) == (oldObject == null ? [] : oldObject.metadata.?finalizers.orValue([]))
    message: a labeler may not keep its announcement from being deleted
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: bulkhead-labeler}
spec: {policyName: bulkhead-labeler, validationActions: [Deny]}
{{- end }}
