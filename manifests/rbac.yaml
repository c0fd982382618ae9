apiVersion: v1
kind: Namespace
metadata: {name: bulkhead-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: bulkhead-scheduler, namespace: bulkhead-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: bulkhead-scheduler}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
- {apiGroups: [bulkhead.dev], resources: [isolationpolicies], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bulkhead-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bulkhead-scheduler}
subjects: [{kind: ServiceAccount, name: bulkhead-scheduler, namespace: bulkhead-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bulkhead-scheduler-stock}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{kind: ServiceAccount, name: bulkhead-scheduler, namespace: bulkhead-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bulkhead-scheduler-volumes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{kind: ServiceAccount, name: bulkhead-scheduler, namespace: bulkhead-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bulkhead-scheduler, namespace: bulkhead-system}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [bulkhead-scheduler], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: bulkhead-scheduler, namespace: bulkhead-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bulkhead-scheduler}
subjects: [{kind: ServiceAccount, name: bulkhead-scheduler, namespace: bulkhead-system}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: bulkhead-controller, namespace: bulkhead-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: bulkhead-controller}
rules:
- {apiGroups: [""], resources: [pods, namespaces], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
# patch serves only agents.patchDaemonSets.
- {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch, patch]}
- {apiGroups: [bulkhead.dev], resources: [isolationpolicies, labelpolicies, tagpolicies], verbs: [get, list, watch]}
- {apiGroups: [bulkhead.dev], resources: [nodeannouncements], verbs: [list, watch, delete]}
- {apiGroups: [bulkhead.dev], resources: [labelpolicies/status, nodeannouncements/status, tagpolicies/status], verbs: [update]}
- {apiGroups: [bulkhead.dev], resources: [isolationpolicies/status], verbs: [patch]}
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list, watch, patch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [zz-bulkhead]
  verbs: [list, watch, update]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [bulkhead]
  verbs: [list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: bulkhead-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bulkhead-controller}
subjects: [{kind: ServiceAccount, name: bulkhead-controller, namespace: bulkhead-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bulkhead-controller, namespace: bulkhead-system}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
- {apiGroups: [""], resources: [secrets], resourceNames: [bulkhead-webhook-certs], verbs: [update]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [bulkhead-label-catalogue], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [bulkhead-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: bulkhead-controller, namespace: bulkhead-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bulkhead-controller}
subjects: [{kind: ServiceAccount, name: bulkhead-controller, namespace: bulkhead-system}]
---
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
