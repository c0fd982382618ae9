package repair

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"bulkhead.dev/bulkhead/controller/cluster"
)

const (
	workers      = 4
	blockedRetry = 5 * time.Second
)

var evictions = prometheus.NewCounterVec(prometheus.CounterOpts{
	Name: "bulkhead_evictions_total",
	Help: "Attempts to evict a pod from a node of another tenancy, by result.",
}, []string{"result"})

// Reconciler evicts intruders, finds nodes for pods that the gate keeps denying, and counts nodes and misfits for the policy's status.
type Reconciler struct {
	View   *cluster.View
	Client client.Client
	Events events.EventRecorder
	Status *cluster.StatusWriter
}

// Setup adds the repair, census and nomination controllers to the manager.
func (r *Reconciler) Setup(mgr manager.Manager) error {
	evictions.WithLabelValues("evicted")
	evictions.WithLabelValues("blocked")
	return errors.Join(
		metrics.Registry.Register(evictions),
		// Evicting twice does no harm, so repair need not wait for a dead leader's lease to run out.
		r.View.PerNode(mgr, "repair").
			WithOptions(controller.Options{MaxConcurrentReconciles: workers, NeedLeaderElection: new(false)}).
			Complete(r),
		r.setupCensus(mgr),
		r.setupNominations(mgr),
	)
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	intruders, err := findIntruders(ctx, r.View, request.NamespacedName)
	if err != nil || len(intruders) == 0 {
		return reconcile.Result{}, err
	}
	// The caches of pods, nodes and the policy each lag by their own time.
	if intruders, err = findIntruders(ctx, r.View.Live(), request.NamespacedName); err != nil {
		return reconcile.Result{}, err
	}
	var errs []error
	for _, m := range intruders {
		errs = append(errs, r.evict(ctx, m))
	}
	if err := errors.Join(errs...); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: blockedRetry}, nil
}

func findIntruders(ctx context.Context, view *cluster.View, key client.ObjectKey) ([]misfit, error) {
	policy, err := view.Policy(ctx)
	if err != nil || !policy.Enforcing {
		return nil, err
	}
	node := &corev1.Node{}
	if err := view.Get(ctx, key, node); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	s, err := observe(ctx, view, policy, node)
	if err != nil {
		return nil, err
	}
	intruders := slices.DeleteFunc(s.misfits(), func(m misfit) bool { return !m.evict })
	if len(intruders) == 0 {
		return nil, nil
	}
	// The verdict holds only if the node did not change while its pods were read.
	again := &corev1.Node{}
	if err := view.Get(ctx, key, again); err != nil || again.ResourceVersion != node.ResourceVersion {
		return nil, client.IgnoreNotFound(err)
	}
	return intruders, nil
}

func (r *Reconciler) evict(ctx context.Context, m misfit) error {
	err := r.Client.SubResource("eviction").Create(ctx, m.pod, &policyv1.Eviction{
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(m.pod.UID))},
	})
	switch {
	case err == nil:
		evictions.WithLabelValues("evicted").Inc()
		log.FromContext(ctx).Info("Evicted a pod", "pod", client.ObjectKeyFromObject(m.pod), "cause", m.cause.Error())
		r.Events.Eventf(m.pod, nil, corev1.EventTypeWarning, "Evicted", "Repairing", "Evicted from node %s: %v", m.pod.Spec.NodeName, m.cause)
	case apierrors.IsNotFound(err) || apierrors.IsConflict(err):
	case apierrors.IsTooManyRequests(err) || apierrors.IsInternalError(err) || apierrors.IsForbidden(err):
		// A pod under two disruption budgets gives an internal error.
		evictions.WithLabelValues("blocked").Inc()
		r.Events.Eventf(m.pod, nil, corev1.EventTypeWarning, "EvictionBlocked", "Repairing",
			"The pod must leave node %s (%v), but its eviction was refused: %.600s", m.pod.Spec.NodeName, m.cause, err.Error())
	default:
		return err
	}
	return nil
}
