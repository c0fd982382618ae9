# The twin of source.yaml. Karpenter replaces a pool's nodes when its template changes, so a release that
# changes spec.template here replaces every isolated node of every user. Mend the code, not this file.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default-isolated
  labels:
    bulkhead.dev/derived-from: default
spec:
  weight: 10
  limits: {cpu: "960", memory: 3840Gi}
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
      - {key: bulkhead.dev/isolated, effect: NoSchedule}
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
      - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r], minValues: 2}
      - {key: karpenter.k8s.aws/instance-generation, operator: Gte, values: ["5"]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1b, us-east-1a, us-east-1c]}
      - {key: node-restriction.kubernetes.io/bulkhead-tenancy, operator: Exists}
