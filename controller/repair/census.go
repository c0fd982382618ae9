package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// censusDelay bounds the cost of a pass that reads every pod.
const censusDelay = 2 * time.Second

var (
	nodesGauge = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "bulkhead_nodes",
		Help: "Nodes that are isolated, claimed, vacant or spare. Claimed nodes are also isolated, and spares vacant.",
	}, []string{"state"})
	tenanciesGauge = prometheus.NewGauge(prometheus.GaugeOpts{Name: "bulkhead_tenancies", Help: "Tenancies that have a node."})
	misfitsGauge   = prometheus.NewGauge(prometheus.GaugeOpts{Name: "bulkhead_misfit_pods", Help: "Pods on a node of another tenancy."})
	waitingGauge   = prometheus.NewGauge(prometheus.GaugeOpts{Name: "bulkhead_waiting_pods", Help: "Tenant pods that have no node."})
	mixedGauge     = prometheus.NewGauge(prometheus.GaugeOpts{Name: "bulkhead_mixed_nodes", Help: "Isolated nodes that have a pod of another tenancy."})
)

type census struct {
	tenancies                               sets.Set[string]
	isolated, claimed, vacant, spare, mixed int32
	misfits                                 []v1alpha1.Misfit
}

func (r *Reconciler) setupCensus(mgr manager.Manager) error {
	later := cluster.After(censusDelay)
	errs := []error{
		cluster.Singleton(mgr, "census").
			Watches(&corev1.Node{}, later, cluster.NodeChanges).
			Watches(&corev1.Pod{}, later, cluster.PodChanges).
			Watches(&corev1.Namespace{}, later, cluster.LabelChanges).
			Watches(&appsv1.DaemonSet{}, later, cluster.SpecChanges).
			Complete(reconcile.Func(r.takeCensus)),
	}
	for _, c := range []prometheus.Collector{nodesGauge, tenanciesGauge, misfitsGauge, waitingGauge, mixedGauge} {
		errs = append(errs, metrics.Registry.Register(c))
	}
	return errors.Join(errs...)
}

func (r *Reconciler) takeCensus(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	policy, err := r.View.Policy(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	var nodes corev1.NodeList
	if policy.Object != nil {
		if err := r.View.List(ctx, &nodes); err != nil {
			return reconcile.Result{}, err
		}
	}
	c := census{tenancies: sets.New[string]()}
	for i := range nodes.Items {
		s, err := observe(ctx, r.View, policy, &nodes.Items[i])
		if err != nil {
			return reconcile.Result{}, err
		}
		c.count(s)
	}
	c.publish()
	waiting, err := r.View.Waiting(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	waitingGauge.Set(float64(waiting))

	separated := cluster.Condition(v1alpha1.ConditionSeparated, true, "NoMisfits", "Every pod runs on a node of its tenancy.")
	if len(c.misfits) > 0 {
		separated = cluster.Condition(v1alpha1.ConditionSeparated, false, "Misfits",
			fmt.Sprintf("%d pod(s) run on a node of another tenancy: see status.misfits.", len(c.misfits)))
	}
	return reconcile.Result{}, r.Status.Write(ctx, policy, c.fill, separated)
}

func (c *census) count(s scene) {
	misfits := s.misfits()
	for _, m := range misfits {
		c.misfits = append(c.misfits, v1alpha1.Misfit{
			Namespace: m.pod.Namespace, Pod: m.pod.Name, Node: m.pod.Spec.NodeName, Message: m.cause.Error(), Evicting: m.evict,
		})
	}
	if s.node.ID != "" {
		c.tenancies.Insert(s.node.ID)
		c.isolated++
		if len(misfits) > 0 {
			c.mixed++
		}
	}
	switch {
	case s.node.State == v1alpha1.NodeClaimed:
		c.claimed++
	case s.policy.Declared.Claimable(s.node) && !tenancy.HasWorkload(s.residents):
		c.vacant++
		if tenancy.HasTaint(s.node.Object, v1alpha1.GuardTaint) {
			c.spare++
		}
	}
}

func (c *census) publish() {
	for state, count := range map[string]int32{"isolated": c.isolated, "claimed": c.claimed, "vacant": c.vacant, "spare": c.spare} {
		nodesGauge.WithLabelValues(state).Set(float64(count))
	}
	tenanciesGauge.Set(float64(len(c.tenancies)))
	misfitsGauge.Set(float64(len(c.misfits)))
	mixedGauge.Set(float64(c.mixed))
}

func (c *census) fill(status *v1alpha1.IsolationPolicyStatus) {
	slices.SortFunc(c.misfits, func(a, b v1alpha1.Misfit) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod))
	})
	status.Tenancies, status.MisfitPods = int32(len(c.tenancies)), int32(len(c.misfits))
	status.IsolatedNodes, status.ClaimedNodes, status.VacantNodes, status.SpareNodes = c.isolated, c.claimed, c.vacant, c.spare
	status.Misfits = c.misfits[:min(len(c.misfits), v1alpha1.MaxListed)]
}
