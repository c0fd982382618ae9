// Package pools derives Karpenter NodePools from the operator's, and retires them without deleting a node.
package pools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
	"bulkhead.dev/bulkhead/internal/nodepool"
)

const (
	delay = 200 * time.Millisecond
	// poll is the pause between looks for what sends no event: Karpenter's arrival, and a pool becoming empty.
	poll = 5 * time.Second
)

// Reconciler looks after all derived pools. It reads no cache, so it never takes a late one for an empty cluster.
type Reconciler struct {
	View   *cluster.View
	Client client.Client
	Events events.EventRecorder
	Status *cluster.StatusWriter
	Clock  clock.PassiveClock
	// RetireAfter is how long a pool has a zero limit before it may be deleted. It must outlast a Karpenter round.
	RetireAfter time.Duration

	watch func() error
}

// Setup adds the controller to the manager.
func (r *Reconciler) Setup(mgr manager.Manager) error {
	c, err := cluster.Singleton(mgr, "pools").Build(r)
	pool := &metav1.PartialObjectMetadata{}
	pool.SetGroupVersionKind(nodepool.Kind)
	r.watch = cluster.WatchOnce(mgr, c, pool, cluster.After(delay))
	return err
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	pools, served, err := r.list(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	policy, err := r.View.Live().Policy(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	families := gather(policy, pools)

	again := !served
	var statuses []v1alpha1.NodePoolStatus
	for _, name := range slices.Sorted(maps.Keys(families)) {
		f := families[name]
		status, err := r.tend(ctx, f, served, policy.Enforcing)
		if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
			return reconcile.Result{RequeueAfter: delay}, nil
		} else if err != nil {
			status.Reason, status.Message = v1alpha1.ReasonWriteFailed, fmt.Sprintf("%.1000s", err.Error())
		}
		again = again || (status.Reason != v1alpha1.ReasonReady && (f.twin != nil || err != nil))
		if f.listed != nil || f.twin != nil {
			statuses = append(statuses, f.describe(status))
		}
	}
	err = r.Status.Write(ctx, policy, func(status *v1alpha1.IsolationPolicyStatus) {
		status.NodePools, status.UnlistedNodePools = statuses, unlisted(policy, pools, families)
	}, condition(statuses))
	if err != nil || !again {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: poll}, nil
}

// list returns the pools by name, and whether the cluster serves NodePools at all.
func (r *Reconciler) list(ctx context.Context) (map[string]*nodepool.Pool, bool, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(nodepool.Kind)
	if err := r.View.Live().List(ctx, list); meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, fmt.Errorf("listing NodePools: %w", err)
	}
	pools, errs := map[string]*nodepool.Pool{}, []error{r.watch()}
	for i := range list.Items {
		pool, err := nodepool.Read(&list.Items[i])
		pools[list.Items[i].GetName()], errs = pool, append(errs, err)
	}
	return pools, true, errors.Join(errs...)
}

func unlisted(policy *cluster.Policy, pools map[string]*nodepool.Pool, families map[string]*family) []string {
	names := sets.New[string]()
	for name, pool := range pools {
		_, derived := pool.Source()
		if f := families[name]; !derived && (f == nil || f.listed == nil) && pool.TaintsDeclared(policy.Declared) {
			names.Insert(name)
		}
	}
	return sets.List(names)
}

func condition(statuses []v1alpha1.NodePoolStatus) metav1.Condition {
	for _, s := range statuses {
		if !slices.Contains([]string{v1alpha1.ReasonReady, v1alpha1.ReasonRetiring, v1alpha1.ReasonAudit}, s.Reason) {
			return cluster.Condition(v1alpha1.ConditionNodePoolsReady, false, s.Reason, s.Message)
		}
	}
	return cluster.Condition(v1alpha1.ConditionNodePoolsReady, true, v1alpha1.ReasonReady, "No listed NodePool has a fault.")
}
