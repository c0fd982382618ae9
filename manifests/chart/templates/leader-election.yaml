# Kubernetes does this for its own leaders. A renewal that queued behind a burst of pods would end the leader.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: bulkhead-leader-election}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - {kind: ServiceAccount, serviceAccount: {name: bulkhead-controller, namespace: bulkhead-system}}
    - {kind: ServiceAccount, serviceAccount: {name: bulkhead-scheduler, namespace: bulkhead-system}}
    resourceRules:
    - {verbs: [get, create, update], apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [bulkhead-system]}
