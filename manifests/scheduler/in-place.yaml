# bulkhead-scheduler in place of kube-scheduler, under its identity and lease. It needs in-place-rbac.yaml.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
  qps: 100
  burst: 200
profiles:
- schedulerName: default-scheduler
  plugins:
    multiPoint:
      disabled: [{name: NodeAffinity}, {name: TaintToleration}, {name: PodTopologySpread}]
      enabled:
      - {name: BulkheadNodeAffinity, weight: 2}
      - {name: BulkheadTaintToleration, weight: 3}
      - {name: BulkheadPodTopologySpread, weight: 2}
      # Low, so that shared pods are spread nearly as the stock scheduler spreads them.
      - {name: Bulkhead, weight: 1}
    preBind: {enabled: [{name: Bulkhead}]}
    bind: {enabled: [{name: Bulkhead}]}
- schedulerName: bulkhead
  plugins:
    multiPoint:
      disabled: [{name: NodeAffinity}, {name: TaintToleration}, {name: PodTopologySpread}]
      enabled:
      - {name: BulkheadNodeAffinity, weight: 2}
      - {name: BulkheadTaintToleration, weight: 3}
      - {name: BulkheadPodTopologySpread, weight: 2}
      - {name: Bulkhead, weight: 20}
      - {name: BulkheadGang}
    preBind: {enabled: [{name: Bulkhead}]}
    bind: {enabled: [{name: Bulkhead}]}
