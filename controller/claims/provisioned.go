package claims

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// complete adds the per-key taints and labels to a twin's node. An id that no pod spells out, such as one that
// Karpenter invented, gets none: the node stays closed and empty until Karpenter removes it.
func (s *situation) complete() step {
	if s.known.Shared() {
		return step{}
	}
	return step{action: actionComplete, draft: tenancy.Edit(s.node.Object).Isolate(v1alpha1.NodeProvisioned, s.known)}
}

// incompleteNodes returns the nodes that wait for a pod like this one to tell them their pairs.
func (r *Reconciler) incompleteNodes(ctx context.Context, obj client.Object) []reconcile.Request {
	pod, ok := obj.(*corev1.Pod)
	if !ok || pod.Spec.NodeSelector[v1alpha1.TenancyLabel] == "" {
		return nil
	}
	nodes, err := r.View.NodesOf(ctx, pod.Spec.NodeSelector[v1alpha1.TenancyLabel])
	if err != nil {
		log.FromContext(ctx).Error(err, "Cannot list a tenancy's nodes")
	}
	return cluster.Requests(slices.DeleteFunc(nodes, func(n corev1.Node) bool { return n.Labels[v1alpha1.StateLabel] != "" }))
}
