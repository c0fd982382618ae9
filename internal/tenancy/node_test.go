package tenancy_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"bulkhead.dev/bulkhead/internal/tenancy"
)

func TestNode(t *testing.T) {
	type verdict struct {
		ID                string
		Closed, Claimable bool
	}
	vacant, shared, closed := verdict{Claimable: true}, verdict{}, verdict{Closed: true}
	belongsTo := func(t tenancy.Tenancy) verdict { return verdict{ID: t.ID()} }
	deleted := func(n *corev1.Node) { n.DeletionTimestamp = &metav1.Time{Time: noon} }
	for name, tc := range map[string]struct {
		node *corev1.Node
		want verdict
	}{
		"standing":                   {node(), vacant},
		"undeclared taint":           {node(tainted("CriticalAddonsOnly", "true")), vacant},
		"a label alone":              {node(labelled(team, "a")), vacant},
		"not selected":               {node(labelled("pool", "other")), shared},
		"being deleted":              {node(deleted), shared},
		"launched by Karpenter":      {node(launchedBy("default")), shared},
		"claimed":                    {node(claimedBy(stagingA)), belongsTo(stagingA)},
		"claimed, taints removed":    {node(claimedBy(teamA), untainted), belongsTo(teamA)},
		"claimed, tainted further":   {node(claimedBy(teamA), tainted(env, "staging")), belongsTo(teamA)},
		"spare":                      {node(spare), verdict{Closed: true, Claimable: true}},
		"guarded by someone else":    {node(tainted(guard, "")), closed},
		"tainted by someone else":    {node(tainted(team, "a"), tainted("gpu", "true"), tainted(env, "staging")), belongsTo(stagingA)},
		"tainted NoExecute":          {node(taintedWith(team, "a", "NoExecute")), belongsTo(teamA)},
		"tainted PreferNoSchedule":   {node(taintedWith(team, "a", "PreferNoSchedule")), shared},
		"adopted":                    {node(tainted(team, "a"), adoptedAs(teamA)), belongsTo(teamA)},
		"empty taint and a label":    {node(tainted(team, ""), labelled(team, "a")), belongsTo(teamA)},
		"empty taint alone":          {node(tainted(team, "")), shared},
		"excepted value":             {node(tainted(env, "staging"), tainted(team, "legacy")), shared},
		"twin's":                     {node(launchedBy("default-isolated"), tainted(guard, ""), labelled(idLabel, teamA.ID())), belongsTo(teamA)},
		"twin's, booting":            {node(launchedBy("default-isolated"), unregistered), closed},
		"booting with no labels":     {node(unregistered), closed},
		"source's, booting":          {node(launchedBy("default"), unregistered), shared},
		"twin's with an invented id": {node(launchedBy("default-isolated"), labelled(idLabel, "5577006791947779410")), closed},
	} {
		t.Run(name, func(t *testing.T) {
			n := company.Node(tc.node)
			same(t, "verdict", verdict{n.ID, n.Closed, company.Claimable(n)}, tc.want)
		})
	}
}

func TestNothingIsClaimableWithoutStanding(t *testing.T) {
	r := rules(`taints: [{key: company.com/team}]`)
	same(t, "claimable", r.Claimable(r.Node(node())), false)
}

func TestPairsOfANodeMustHashToItsID(t *testing.T) {
	forged := recorded(`{"version":1,"state":"claimed","tenancy":"company.com/team=b"}`)
	for name, tc := range map[string]struct {
		node *corev1.Node
		want tenancy.Tenancy
	}{
		"shared":                    {node(), of()},
		"from the record":           {node(claimedBy(teamA), untainted), teamA},
		"from the taints":           {node(claimedBy(teamA), forged), teamA},
		"a forged record, no taint": {node(claimedBy(teamA), forged, untainted), of()},
	} {
		got, known := company.Tenancy(company.Node(tc.node))
		same(t, name, got, tc.want)
		same(t, name+" known", known, !tc.want.Shared())
	}
}

func TestPreviewOpensASpareAndLeavesTheOriginal(t *testing.T) {
	n := node(spare, tainted("gpu", "true"))
	before := n.DeepCopy()
	want := with(n, untainted, tainted("gpu", "true"), labelled(team, "a"), labelled(idLabel, teamA.ID()))
	same(t, "preview", tenancy.Preview(n, teamA), want)
	same(t, "original", n, before)
}
