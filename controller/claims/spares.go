package claims

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

const spareDelay = 250 * time.Millisecond

// keepSpares holds standing.spare vacant nodes closed.
func (r *Reconciler) keepSpares(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	err := r.balanceSpares(ctx)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return reconcile.Result{RequeueAfter: staleRetry}, nil
	}
	return reconcile.Result{}, err
}

func (r *Reconciler) balanceSpares(ctx context.Context) error {
	policy, err := r.View.Policy(ctx)
	if err != nil {
		return err
	}
	rules, lacking := policy.Enforced, 0
	if rules.Standing != nil {
		lacking = rules.Standing.Spare
	}

	spares, err := r.View.NodesOf(ctx, string(v1alpha1.NodeSpare))
	if err != nil {
		return err
	}
	for _, node := range byName(spares) {
		fit, err := r.fitsSpare(ctx, rules, node)
		if err != nil {
			return err
		}
		draft, act := tenancy.Edit(node).Release(), actionUnspare
		if fit && lacking > 0 {
			draft, act = tenancy.Edit(node).Spare(), actionSpare
			lacking--
		}
		if err := r.write(ctx, node, draft, act); err != nil {
			return err
		}
	}
	if lacking == 0 {
		return nil
	}
	return r.addSpares(ctx, rules, lacking)
}

func (r *Reconciler) addSpares(ctx context.Context, rules *tenancy.Rules, lacking int) error {
	var nodes corev1.NodeList
	if err := r.View.List(ctx, &nodes); err != nil {
		return err
	}
	for _, node := range byName(nodes.Items) {
		if lacking == 0 {
			break
		}
		if node.Labels[v1alpha1.StateLabel] != "" {
			continue
		}
		fit, err := r.fitsSpare(ctx, rules, node)
		if err != nil {
			return err
		}
		if !fit {
			continue
		}
		nominees, err := r.View.Nominees(ctx, rules, node)
		if err != nil {
			return err
		}
		if tenancy.HasWorkload(nominees) {
			continue
		}
		if err := r.write(ctx, node, tenancy.Edit(node).Spare(), actionSpare); err != nil {
			return err
		}
		lacking--
	}
	return nil
}

// fitsSpare reports whether the node is vacant and healthy. Kubernetes taints nodes that are not ready or cordoned.
func (r *Reconciler) fitsSpare(ctx context.Context, rules *tenancy.Rules, node *corev1.Node) (bool, error) {
	if _, err := tenancy.ReadRecord(node); errors.Is(err, tenancy.ErrNewerRecord) || node.Spec.Unschedulable ||
		tenancy.HasTaint(node, corev1.TaintNodeNotReady) || tenancy.HasTaint(node, corev1.TaintNodeUnreachable) {
		return false, nil
	}
	return r.View.Vacant(ctx, rules, rules.Node(node))
}

// byName gives one order, so that a pass over a stale cache picks the same node and fails on its version.
func byName(nodes []corev1.Node) []*corev1.Node {
	sorted := make([]*corev1.Node, len(nodes))
	for i := range nodes {
		sorted[i] = &nodes[i]
	}
	slices.SortFunc(sorted, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	return sorted
}
