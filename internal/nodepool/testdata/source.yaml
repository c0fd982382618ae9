# A NodePool on AWS as the API server returns it, with fields named future* that no Karpenter has yet.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
  uid: 0b6f6a0e-5a39-4d0c-9c1b-3f1d2a7c8e41
  resourceVersion: "48211"
  generation: 4
  creationTimestamp: "2026-01-02T09:00:00Z"
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
  annotations:
    argocd.argoproj.io/tracking-id: karpenter:karpenter.sh/NodePool:/default
    karpenter.sh/nodepool-hash: "6821555240594823858"
    karpenter.sh/nodepool-hash-version: v3
  finalizers: [example.com/keep]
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
      labels: {node-role.kubernetes.io/node: "", company.com/billing: platform}
      annotations: {company.com/contact: platform}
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
      - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r], minValues: 2}
      - {key: karpenter.k8s.aws/instance-generation, operator: Gte, values: ["5"]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1b, us-east-1a, us-east-1c]}
status:
  nodes: 5
  resources: {cpu: "40", memory: 160Gi, nodes: "5", pods: "290"}
  conditions:
  - {type: Ready, status: "True", reason: Ready, message: "", lastTransitionTime: "2026-01-02T09:00:01Z"}
