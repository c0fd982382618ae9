package claims

import (
	"slices"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// keepClaim restores what is missing from a claim that is in use, and ends one that is not.
func (s *situation) keepClaim() step {
	draft, act := tenancy.Edit(s.node.Object), actionNote
	if s.policy.Enforcing && !s.known.Shared() {
		if patch, _ := tenancy.Patch(s.node.Object, draft.Isolate(v1alpha1.NodeClaimed, s.known).Node()); patch != nil {
			act = actionRestore
		}
	}
	if s.uses(s.residents) {
		return step{action: act, draft: draft.Confirm()}
	}

	idle := draft.Record
	if idle.PendingSince.IsZero() && idle.IdleSince.IsZero() {
		idle.State, idle.IdleSince = v1alpha1.NodeClaimed, s.now
	}
	due, ends := s.policy.Enforced.ReleaseAt(idle, s.orphanAfter)
	if !ends {
		return step{action: act, draft: draft}
	}
	draft.Record = idle
	if s.uses(s.nominees) {
		due = due.Add(tenancy.NominationGrace)
	}
	if s.now.Before(due) {
		return step{action: act, draft: draft, after: due.Sub(s.now)}
	}
	return step{action: actionRelease, draft: draft.Release()}
}

// uses reports whether a workload pod belongs on the node. Naming its pairs is enough: a policy edit may have
// changed the tenancy of a pod that has none recorded.
func (s *situation) uses(pods []tenancy.Pod) bool {
	return slices.ContainsFunc(pods, func(p tenancy.Pod) bool {
		return p.Role == tenancy.Workload && ((p.ID != "" && (p.ID == s.node.ID || p.ID == s.known.ID())) || p.Names(s.known))
	})
}

// restore claims a node again whose claim was removed, or was released just as a pod arrived.
func (s *situation) restore() step {
	t, ok := s.policy.Enforced.Restorable(s.node, s.residents)
	if !ok {
		return step{}
	}
	draft := tenancy.Edit(s.node.Object).Isolate(v1alpha1.NodeClaimed, t).Confirm()
	draft.Record.Policy = s.policy.Enforced.Revision
	return step{action: actionReclaim, draft: draft}
}
