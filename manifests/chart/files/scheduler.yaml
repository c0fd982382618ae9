# bulkhead-scheduler beside the stock scheduler. It schedules pods with schedulerName: bulkhead.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceNamespace: bulkhead-system
  resourceName: bulkhead-scheduler
# A claim takes four requests beside the binding.
clientConnection: {qps: 100, burst: 200}
profiles:
- schedulerName: bulkhead
  plugins:
    multiPoint:
      # The stock three come back under new names, and see a vacant node as it will be once claimed.
      disabled: [{name: NodeAffinity}, {name: TaintToleration}, {name: PodTopologySpread}]
      enabled:
      - {name: BulkheadNodeAffinity, weight: 2}
      - {name: BulkheadTaintToleration, weight: 3}
      - {name: BulkheadPodTopologySpread, weight: 2}
      # Above the sum of the stock weights, which favour empty nodes.
      - {name: Bulkhead, weight: 20}
      - {name: BulkheadGang}
    # Listed again so that they run before VolumeBinding and DefaultBinder.
    preBind: {enabled: [{name: Bulkhead}]}
    bind: {enabled: [{name: Bulkhead}]}
  pluginConfig:
  - name: Bulkhead
    args: {settle: 500ms}
