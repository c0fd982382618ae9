apiVersion: bulkhead.dev/v1alpha1
kind: LabelPolicy
metadata: {name: default}
spec:
  labels:
  - {key: nvidia.com/gpu.product, provision: true}
  - {key: nvidia.com/*}
  nodePools: [{name: workers}]
  expect:
  - requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [c-8x-amd64-linux]}]
    labels: {nvidia.com/gpu.product: NVIDIA-A10G}
