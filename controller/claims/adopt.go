package claims

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// adopt gives the id label to a node that someone else tainted.
func (s *situation) adopt() step {
	t := s.policy.Enforced.Tainted(s.node.Object)
	if _, labelled := s.node.Object.Labels[v1alpha1.TenancyLabel]; labelled || t.Shared() {
		return step{}
	}
	return step{action: actionAdopt, draft: tenancy.Edit(s.node.Object).Adopt(t)}
}

// keepAdoption makes the id label follow the other writer's taints, but never while a pod still selects it.
func (s *situation) keepAdoption() step {
	node := s.node.Object
	draft, t := tenancy.Edit(node), s.policy.Declared.Tainted(node)
	selects := func(p tenancy.Pod) bool { return p.Role == tenancy.Workload && p.Recorded && p.ID == s.node.ID }
	switch {
	case !s.policy.Enforcing && !t.Shared():
		return step{}
	case !t.Shared() && t.ID() == s.node.ID:
		return step{action: actionAdopt, draft: draft.Adopt(t)}
	case slices.ContainsFunc(s.residents, selects) || slices.ContainsFunc(s.nominees, selects):
		if s.policy.Enforcing && !tainted(node, s.known) {
			// Otherwise other schedulers would offer it to shared pods, which the gate would turn away forever.
			return step{action: actionRestore, draft: draft.Guard()}
		}
		return step{}
	case t.Shared():
		return step{action: actionDisown, draft: draft.Release()}
	default:
		return step{action: actionReadopt, draft: draft.Adopt(t)}
	}
}

func tainted(node *corev1.Node, t tenancy.Tenancy) bool {
	return slices.ContainsFunc(t.Pairs(), func(p tenancy.Pair) bool { return tenancy.HasTaint(node, p.Key) })
}
