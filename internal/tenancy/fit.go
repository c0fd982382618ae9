package tenancy

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"bulkhead.dev/bulkhead/api/v1alpha1"
)

// Why a pod does not fit a node. None names a tenant: tenants read them.
var (
	ErrClosed       = errors.New("the node is held back for isolated pods")
	ErrOtherTenancy = errors.New("the node is isolated for another tenancy")
	ErrSharedNode   = errors.New("the node is shared, and the pod claims nodes of its own")
)

// Why a pod cannot claim a node.
var (
	ErrNoStanding = errors.New("the isolation policy has no standing nodes to claim")
	ErrNoVacancy  = errors.New("no standing node is vacant")
	ErrTenancyCap = errors.New("the pod's tenancy has as many nodes as standing.maxNodesPerTenancy allows")
	ErrClusterCap = errors.New("as many nodes are claimed as standing.maxNodes allows")
)

// Fit answers "may this pod run on this node?". A vacant node fits a tenant only once it is claimed.
func (r *Rules) Fit(pod Pod, node Node) error {
	switch {
	case pod.Role == Agent:
		return nil
	case pod.Refused != nil:
		return pod.Refused
	case node.Closed:
		return ErrClosed
	case pod.ID == node.ID:
		return nil
	case node.ID == "":
		return ErrSharedNode
	case r.lapsed(pod, node):
		return nil
	default:
		return ErrOtherTenancy
	}
}

// lapsed covers a node whose key left the policy, or whose value became excepted, while it was occupied.
// Its taints are then ordinary ones, and the pods that tolerate them must not be turned away forever.
func (r *Rules) lapsed(pod Pod, node Node) bool {
	if pod.Recorded || !slices.ContainsFunc(pod.Object.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.Key != "" && HasTaint(node.Object, t.Key)
	}) {
		return false
	}
	t, ok := r.Tenancy(node)
	repels := func(p Pair) bool {
		return !Tolerates(pod.Object.Spec.Tolerations, p) || (r.Declares(p.Key) && !claims(&pod.Object.Spec, p))
	}
	return ok && !slices.ContainsFunc(t.pairs, repels) && r.Tainted(node.Object).id == pod.ID &&
		slices.ContainsFunc(t.pairs, func(p Pair) bool { return !r.governs(p) })
}

// Repelled reports whether the pod's own spec keeps it off the node's tenancy, so that only a scheduler
// with an outdated view would put it there. It is the one test for pods that must never be blocked.
func (r *Rules) Repelled(pod *corev1.Pod, node *corev1.Node) bool {
	for _, taint := range node.Spec.Taints {
		ours := taint.Key == v1alpha1.GuardTaint || r.Declares(taint.Key)
		if ours && taint.Effect == corev1.TaintEffectNoSchedule && !Tolerates(pod.Spec.Tolerations, Pair{taint.Key, taint.Value}) {
			return true
		}
	}
	match, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return !match && err == nil
}
