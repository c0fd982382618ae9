package tenancy

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"bulkhead.dev/bulkhead/api/v1alpha1"
)

const (
	// NodePoolLabel names the Karpenter NodePool that launched a node.
	NodePoolLabel = "karpenter.sh/nodepool"
	// unregisteredTaint is on a node until Karpenter has copied its labels and taints to it.
	unregisteredTaint = "karpenter.sh/unregistered"
)

// Node is what the rules make of a node.
type Node struct {
	Object *corev1.Node
	// ID is the id of the node's tenancy. It is empty for a shared or closed node.
	ID    string
	State v1alpha1.NodeState
	// Closed is true for a node that has no tenancy and yet takes no shared pod:
	// a spare, a twin's node that is booting, or one whose id Karpenter invented.
	Closed bool
}

// Node judges a node.
func (r *Rules) Node(node *corev1.Node) Node {
	n := Node{Object: node, State: v1alpha1.NodeState(node.Labels[v1alpha1.StateLabel])}
	if id, ok := node.Labels[v1alpha1.TenancyLabel]; ok {
		if n.Closed = !ValidID(id); !n.Closed {
			n.ID = id
		}
		return n
	}
	pool, named := node.Labels[NodePoolLabel]
	// Some node images pass on neither labels nor taints, so an unregistered node may yet be a twin's.
	unknown := !named && len(r.twins) > 0 && Registering(node)
	if n.Closed = unknown || r.twins.Has(pool) || HasTaint(node, v1alpha1.GuardTaint); !n.Closed {
		n.ID = r.Tainted(node).id
	}
	return n
}

// Tainted returns the tenancy that the node's taints on declared keys spell.
// A node with an excepted value is left alone, and so counts as shared.
func (r *Rules) Tainted(node *corev1.Node) Tenancy {
	var pairs map[string]string
	for _, taint := range node.Spec.Taints {
		if !r.Declares(taint.Key) {
			continue
		}
		p, ok := TaintPair(node, taint)
		if !ok {
			continue
		}
		if !r.governs(p) {
			return Tenancy{}
		}
		if pairs == nil {
			pairs = map[string]string{}
		}
		pairs[p.Key] = p.Value
	}
	return New(pairs)
}

// TaintPair returns the pair that a taint stands for. An empty value is taken from the label of the same name.
func TaintPair(node *corev1.Node, taint corev1.Taint) (Pair, bool) {
	p := Pair{taint.Key, taint.Value}
	if p.Value == "" {
		p.Value = node.Labels[p.Key]
	}
	return p, p.Value != "" && taint.Effect != corev1.TaintEffectPreferNoSchedule
}

// Tenancy returns the pairs behind the node's id. A kubelet can edit the record, so pairs count only if
// they hash to the id.
func (r *Rules) Tenancy(n Node) (Tenancy, bool) {
	if n.ID == "" {
		return Tenancy{}, false
	}
	if record, err := ReadRecord(n.Object); err == nil {
		if t, err := Parse(record.Tenancy); err == nil && t.id == n.ID {
			return t, true
		}
	}
	if t := r.Tainted(n.Object); t.id == n.ID {
		return t, true
	}
	return Tenancy{}, false
}

// Claimable reports whether the node is vacant if it has no workload pod.
func (r *Rules) Claimable(n Node) bool {
	if r.Standing == nil || n.ID != "" || (n.Closed && n.State != v1alpha1.NodeSpare) {
		return false
	}
	declared := slices.ContainsFunc(n.Object.Spec.Taints, func(t corev1.Taint) bool { return r.Declares(t.Key) })
	return !declared && n.Object.DeletionTimestamp == nil && !Launched(n.Object) &&
		r.Standing.Selector.Matches(labels.Set(n.Object.Labels))
}

// LabelsAllow reports whether the node can carry the tenancy's labels with no other writer's overwritten.
func LabelsAllow(node *corev1.Node, t Tenancy) bool {
	for _, p := range t.pairs {
		if value, ok := node.Labels[p.Key]; ok && value != p.Value {
			return false
		}
	}
	return true
}

// Registering reports whether Karpenter has yet to give the node its labels and taints.
func Registering(node *corev1.Node) bool { return HasTaint(node, unregisteredTaint) }

// Launched reports whether Karpenter launched the node.
func Launched(node *corev1.Node) bool {
	_, ok := node.Labels[NodePoolLabel]
	return ok || Registering(node)
}

// HasTaint reports whether the node has a taint with the key.
func HasTaint(node *corev1.Node, key string) bool {
	for i := range node.Spec.Taints {
		if node.Spec.Taints[i].Key == key {
			return true
		}
	}
	return false
}

// Preview returns a vacant node as a pod of the tenancy will see it once it is claimed.
// The per-key taints are left out, since such a pod tolerates them.
func Preview(node *corev1.Node, t Tenancy) *corev1.Node {
	preview := *node
	preview.Labels = make(map[string]string, len(node.Labels)+len(t.pairs)+1)
	maps.Copy(preview.Labels, node.Labels)
	preview.Labels[v1alpha1.TenancyLabel] = t.id
	for _, p := range t.pairs {
		preview.Labels[p.Key] = p.Value
	}
	if HasTaint(node, Guard.Key) {
		preview.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return t.Key == Guard.Key })
	}
	return &preview
}
