package steer_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"bulkhead.dev/bulkhead/internal/steer"
)

func TestStamp(t *testing.T) {
	a, guarded, id := tolerates(team, "a"), toleratesAny(guard), selects(idLabel, teamA.ID())
	for name, tc := range map[string]struct{ pod, want *corev1.Pod }{
		"a toleration":          {pod(a), pod(a, guarded, id)},
		"guard tolerated":       {pod(toleratesEverything, a), pod(toleratesEverything, a, id)},
		"selector on the key":   {pod(a, selects(team, "a"), selects(zone, "1")), pod(a, guarded, id, selects(zone, "1"))},
		"Exists and a selector": {pod(toleratesAny(team), selects(team, "a")), pod(toleratesAny(team), a, guarded, id)},
		"affinity on the key":   {pod(a, requires(in(team, "a", "b"))), pod(a, guarded, id)},
		"affinity on the id":    {pod(a, requires(in(idLabel, teamA.ID()))), pod(a, guarded, id)},
		"affinity on more":      {pod(a, requires(in(team, "a"), in(zone, "1"))), pod(a, guarded, id, requires(in(zone, "1")))},
		"affinity on a field":   {pod(a, pinned(in(team, "a"))), pod(a, guarded, id, pinned())},
		"a term that never holds": {
			pod(a, requires(notIn(team, "a"), in(zone, "1")), requires(in(team, "a"), in(zone, "2")), requires(in(zone, "3"))),
			pod(a, guarded, id, requires(in(zone, "2")), requires(in(zone, "3"))),
		},
		"a term that always holds":        {pod(a, requires(in(zone, "1")), requires(notIn(team, "b"))), pod(a, guarded, id)},
		"an empty term, which never does": {pod(a, requires()), pod(a, guarded, id, requires())},

		"selector on a source":        {pod(a, selects(pool, "gpu")), pod(a, guarded, id, requires(in(pool, "gpu", "gpu-isolated")))},
		"selector on a twin":          {pod(a, selects(pool, "gpu-isolated")), pod(a, guarded, id, selects(pool, "gpu-isolated"))},
		"selector on an unlisted one": {pod(a, selects(pool, "other")), pod(a, guarded, id, selects(pool, "other"))},
		"affinity on sources":         {pod(a, requires(in(pool, "gpu", "other"))), pod(a, guarded, id, requires(in(pool, "gpu", "other", "gpu-isolated")))},
		"affinity against a source":   {pod(a, requires(notIn(pool, "gpu"))), pod(a, guarded, id, requires(notIn(pool, "gpu", "gpu-isolated")))},
		"selector on a source and two terms": {
			pod(a, selects(pool, "gpu"), requires(in(zone, "1")), requires(in(zone, "2"))),
			pod(a, guarded, id, requires(in(zone, "1"), in(pool, "gpu", "gpu-isolated")), requires(in(zone, "2"), in(pool, "gpu", "gpu-isolated"))),
		},
	} {
		t.Run(name, func(t *testing.T) {
			steer.Stamp(tc.pod, teamA, twins)
			same(t, "spec", tc.pod.Spec, tc.want.Spec)
			same(t, "annotations", tc.pod.Annotations, map[string]string{"bulkhead.dev/tenancy": "company.com/team=a"})
		})
	}
}

func TestReopenLetsTheClaimGrow(t *testing.T) {
	p := pod(toleratesAny(team), selects(team, "a"))
	steer.Stamp(p, teamA, twins)
	tolerates(env, "prod")(p)
	steer.Reopen(p)
	same(t, "tenancy", must(company.Claim(p, apps)).Tenancy.Text(), "company.com/environment=prod,company.com/team=a")
}

// A RuntimeClass drops the tolerations that a broader one covers.
func TestReopenSpellsOutADroppedToleration(t *testing.T) {
	p := pod()
	steer.Stamp(p, teamA, twins)
	p.Spec.Tolerations = pod(toleratesEverything).Spec.Tolerations
	steer.Reopen(p)
	same(t, "pod", p, pod(toleratesEverything, tolerates(team, "a")))
}

func TestReopenLeavesAForeignIDToBeRefused(t *testing.T) {
	p := pod(tolerates(team, "b"), selects(idLabel, teamA.ID()))
	want := p.DeepCopy()
	p.Annotations = map[string]string{"bulkhead.dev/tenancy": "company.com/team=b"}
	steer.Reopen(p)
	same(t, "pod", p, want)
}
