package claims

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"bulkhead.dev/bulkhead/internal/tenancy"
)

// action is a kind of write to a node. Its event names no tenant, because node events land in the default namespace.
type action struct{ label, reason, message string }

var (
	actionNote     = action{label: "note"}
	actionRelease  = action{"release", "Released", "No pod uses the claim, so the node is vacant again"}
	actionRestore  = action{"restore", "ClaimRestored", "Restored taints or labels that the node's pods depend on"}
	actionReclaim  = action{"restore", "ClaimRestored", "Claimed the node again for the pods that run on it"}
	actionAdopt    = action{"adopt", "Adopted", "The node's taints give it a tenancy, so it has the id label"}
	actionReadopt  = action{"adopt", "Adopted", "The node's taints give it another tenancy, so its id label has changed"}
	actionDisown   = action{"disown", "Disowned", "The node's taints no longer give it a tenancy, so its id label is gone"}
	actionComplete = action{label: "complete"}
	actionSpare    = action{"spare", "Spare", "The node is held back for isolated pods"}
	actionUnspare  = action{"unspare", "NoLongerSpare", "The node is no longer held back"}
)

// grave reports whether the action changes whose the node is, on the strength of its pods.
func (a action) grave() bool {
	return a == actionRelease || a == actionReclaim || a == actionReadopt || a == actionDisown
}

var writes = prometheus.NewCounterVec(prometheus.CounterOpts{
	Name: "bulkhead_node_writes_total",
	Help: "Writes to nodes for isolation, by action.",
}, []string{"action"})

func registerMetrics() error {
	writes.WithLabelValues(actionRelease.label)
	return metrics.Registry.Register(writes)
}

// write patches the node, on the condition that it is unchanged, unless the draft changes nothing.
func (r *Reconciler) write(ctx context.Context, node *corev1.Node, draft *tenancy.Draft, act action) error {
	if _, err := tenancy.ReadRecord(node); errors.Is(err, tenancy.ErrNewerRecord) {
		return nil
	}
	patch, err := tenancy.Patch(node, draft.Node())
	if err != nil || patch == nil {
		return err
	}
	written := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	if err := r.Client.Patch(ctx, written, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return err
	}
	writes.WithLabelValues(act.label).Inc()
	if act.reason != "" {
		log.FromContext(ctx).Info(act.message, "node", node.Name)
		r.Events.Eventf(written, nil, corev1.EventTypeNormal, act.reason, "Isolating", "%s", act.message)
	}
	return nil
}
