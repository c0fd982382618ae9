# The cluster of make e2e-kind. The suite installs the CNI itself, once it has seen the nodes labelled without one.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  disableDefaultCNI: true
nodes:
- role: control-plane
- role: worker
- role: worker
- role: worker
kubeadmConfigPatches:
# Nothing needs DNS, and its pods would keep a worker from being vacant.
- |
  kind: InitConfiguration
  skipPhases: [preflight, addon/coredns]
- |
  kind: JoinConfiguration
  nodeRegistration:
    taints: [{key: readiness.k8s.io/bulkhead-labels, effect: NoSchedule}]
