# A variant of source.yaml. A release that changes its name or spec.template
# retires or replaces the nodes of every user's variants. Mend the code, not this file.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: 0-default-fc540df169
  labels:
    bulkhead.dev/derived-from: default
  annotations:
    bulkhead.dev/variant: '{"requirements":[{"key":"node.kubernetes.io/instance-type","operator":"In","values":["g5.2xlarge","g5.xlarge"]}],"labels":{"kops.k8s.io/gpu":"1","node-role.kubernetes.io/gpu":"","nvidia.com/gpu.product":"NVIDIA-A10G"}}'
spec:
  weight: 10
  limits: {cpu: 1000, memory: 4000Gi}
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: 1m
    budgets:
    - nodes: 10%
    - {nodes: "0", schedule: 0 9 * * mon-fri, duration: 8h, reasons: [Drifted]}
  futurePolicy: {mode: Careful, ratio: 0.5}
  template:
    metadata:
      labels:
        company.com/billing: platform
        kops.k8s.io/gpu: "1"
        node-role.kubernetes.io/gpu: ""
        node-role.kubernetes.io/node: ""
        nvidia.com/gpu.product: NVIDIA-A10G
      annotations:
        bulkhead.dev/kubelet-labels: '{"nvidia.com/gpu.product":"NVIDIA-A10G"}'
        company.com/contact: platform
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      expireAfter: 720h
      terminationGracePeriod: 48h
      futureWarmup: [{seconds: 30}]
      startupTaints:
      - {key: node.cilium.io/agent-not-ready, value: "true", effect: NoExecute}
      taints:
      - {key: company.com/spot, effect: PreferNoSchedule}
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
      - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
      - {key: karpenter.k8s.aws/instance-generation, operator: Gte, values: ["5"]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1b, us-east-1a, us-east-1c]}
      - {key: node.kubernetes.io/instance-type, operator: In, values: [g5.2xlarge, g5.xlarge]}
