// Package claims keeps nodes' taints and labels true to their tenancy: it releases, restores and adopts nodes,
// completes those that Karpenter launched, and keeps spares.
package claims

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

const (
	workers = 4
	// staleRetry is the pause after the API server showed that the cache is behind.
	staleRetry = 200 * time.Millisecond
)

// Reconciler looks after one node at a time.
type Reconciler struct {
	View   *cluster.View
	Client client.Client
	Events events.EventRecorder
	Clock  clock.PassiveClock
	// OrphanAfter is how long a claim may wait for its first pod.
	OrphanAfter time.Duration
}

// Setup adds the node and spare controllers to the manager.
func (r *Reconciler) Setup(mgr manager.Manager) error {
	if err := registerMetrics(); err != nil {
		return err
	}
	return errors.Join(
		r.View.PerNode(mgr, "claims").
			Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(r.incompleteNodes), cluster.SpecChanges).
			WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
			Complete(r),
		cluster.Singleton(mgr, "spares").
			Watches(&corev1.Node{}, cluster.After(spareDelay), cluster.NodeChanges).
			Watches(&corev1.Pod{}, cluster.After(spareDelay), cluster.PodChanges).
			Complete(reconcile.Func(r.keepSpares)),
	)
}

// situation is all that the next step for a node depends on.
type situation struct {
	policy              *cluster.Policy
	node                tenancy.Node
	residents, nominees []tenancy.Pod
	// known is the tenancy behind the node's id, if the node or any pod spells it out.
	known       tenancy.Tenancy
	now         time.Time
	orphanAfter time.Duration
}

// step is what to write now, and when to look again.
type step struct {
	action action
	draft  *tenancy.Draft
	after  time.Duration
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	node := &corev1.Node{}
	if err := r.View.Get(ctx, request.NamespacedName, node); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if _, err := tenancy.ReadRecord(node); errors.Is(err, tenancy.ErrNewerRecord) {
		log.FromContext(ctx).Info("Leaving the node alone", "reason", err.Error())
		return reconcile.Result{}, nil
	}
	next, err := r.decide(ctx, r.View, node)
	if err == nil && next.action.grave() {
		// The patch is conditional on the node, but not on its pods or the policy.
		cached := next.action
		if next, err = r.decide(ctx, r.View.Live(), node); next.action != cached {
			return reconcile.Result{RequeueAfter: time.Second}, err
		}
	}
	if err == nil && next.draft != nil {
		err = r.write(ctx, node, next.draft, next.action)
	}
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: staleRetry}, nil
	}
	if err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	return reconcile.Result{RequeueAfter: next.after}, nil
}

func (r *Reconciler) decide(ctx context.Context, view *cluster.View, node *corev1.Node) (step, error) {
	policy, err := view.Policy(ctx)
	if err != nil {
		return step{}, err
	}
	s := &situation{policy: policy, node: policy.Enforced.Node(node), now: r.Clock.Now().UTC(), orphanAfter: r.OrphanAfter}
	if s.residents, err = view.Residents(ctx, policy.Enforced, node); err != nil {
		return step{}, err
	}
	// The API server has no index of nominations.
	if s.nominees, err = r.View.Nominees(ctx, policy.Enforced, node); err != nil {
		return step{}, err
	}
	var ok bool
	if s.known, ok = s.identify(); !ok && s.node.ID != "" {
		if s.known, _, err = r.View.TenancyOf(ctx, s.node.ID); err != nil {
			return step{}, err
		}
	}
	return s.next(), nil
}

// identify finds the node's tenancy, also when someone has removed its id label.
func (s *situation) identify() (tenancy.Tenancy, bool) {
	if t, ok := s.policy.Enforced.Tenancy(s.node); ok {
		return t, true
	}
	id := s.node.ID
	if _, labelled := s.node.Object.Labels[v1alpha1.TenancyLabel]; !labelled && s.node.State != "" {
		id = s.recorded().ID()
	}
	// A kubelet can edit the record, so only a pod can vouch for it.
	for _, p := range s.residents {
		if p.Recorded && p.ID == id && p.Tenancy.ID() == id {
			return p.Tenancy, true
		}
	}
	return tenancy.Tenancy{}, false
}

func (s *situation) recorded() tenancy.Tenancy {
	t, _ := tenancy.Parse(tenancy.Edit(s.node.Object).Record.Tenancy)
	return t
}

func (s *situation) next() step {
	node, state := s.node.Object, s.node.State
	// Only the id label, which a kubelet cannot set, vouches for the record.
	if id := node.Labels[v1alpha1.TenancyLabel]; state == "" && id != "" && id == s.recorded().ID() {
		state = tenancy.Edit(node).Record.State
	}
	switch {
	case state == v1alpha1.NodeSpare || tenancy.Registering(node):
		return step{}
	case state == v1alpha1.NodeClaimed:
		return s.keepClaim()
	case state == v1alpha1.NodeAdopted:
		return s.keepAdoption()
	case !s.policy.Enforcing:
		return step{}
	case state == v1alpha1.NodeProvisioned || (tenancy.Launched(node) && tenancy.HasTaint(node, v1alpha1.GuardTaint)):
		return s.complete()
	case s.node.ID != "":
		return s.adopt()
	default:
		return s.restore()
	}
}
