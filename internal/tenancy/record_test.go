package tenancy_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// storedV1 is a node as the first release claims it. Such nodes outlive upgrades, so never change these literals.
func storedV1(times string) *corev1.Node {
	return node(
		tainted("company.com/team", "a"), labelled("company.com/team", "a"),
		labelled("node-restriction.kubernetes.io/bulkhead-tenancy", "t6a6b64d9021d2830befa587560b87cb9"),
		labelled("node-restriction.kubernetes.io/bulkhead-state", "claimed"),
		func(n *corev1.Node) {
			n.Annotations = pairs("bulkhead.dev/record", `{"version":1,"state":"claimed","tenancy":"company.com/team=a",`+
				`"taints":["company.com/team"],"labels":["company.com/team"],"policy":"uid/3",`+times+`}`)
		},
	)
}

func TestVersion1RecordOpens(t *testing.T) {
	stored := storedV1(`"pendingSince":"2026-01-02T12:00:00Z","idleSince":"2026-01-02T13:00:00Z"`)
	same(t, "record", must(tenancy.ReadRecord(stored)), tenancy.Record{
		Version: 1, State: v1alpha1.NodeClaimed, Tenancy: teamA.Text(), Taints: []string{team}, Labels: []string{team},
		Policy: "uid/3", PendingSince: noon, IdleSince: noon.Add(time.Hour),
	})
	same(t, "released", tenancy.Edit(stored).Release().Node(), node())
}

func TestReadRecordTellsDamagedFromNewer(t *testing.T) {
	for text, newer := range map[string]bool{
		``:                                     false,
		`{"version":1,"state":`:                false,
		`{"version":1,"taints":7}`:             false,
		`{"version":2,"state":"claimed"}`:      true,
		`{"version":2,"taints":{"k":"v"}}`:     true,
		`{"version":2,"idleSince":1767355200}`: true,
	} {
		record, err := tenancy.ReadRecord(node(recorded(text)))
		failsWith(t, err, "annotation bulkhead.dev/record of node n1: ")
		same(t, text+" is newer", errors.Is(err, tenancy.ErrNewerRecord), newer)
		same(t, "record", record, tenancy.Record{})
	}
}

func TestStake(t *testing.T) {
	later := noon.Add(time.Minute)
	pending := storedV1(`"pendingSince":"2026-01-02T12:01:00Z"`)
	for name, tc := range map[string]struct{ node, want *corev1.Node }{
		"vacant":                 {node(), pending},
		"spare":                  {node(spare), pending},
		"damaged record":         {node(recorded("{")), pending},
		"never used":             {storedV1(`"pendingSince":"2026-01-02T12:00:00Z"`), pending},
		"idle":                   {storedV1(`"idleSince":"2026-01-02T12:00:00Z"`), node(claimedBy(teamA))},
		"in use":                 {node(claimedBy(teamA)), node(claimedBy(teamA))},
		"in use, marks stripped": {node(claimedBy(teamA), untainted, unlabelled(team)), node(claimedBy(teamA))},
	} {
		t.Run(name, func(t *testing.T) { same(t, "node", must(company.Stake(tc.node, teamA, later)).Node(), tc.want) })
	}
}

func TestStakeRefuses(t *testing.T) {
	for name, tc := range map[string]struct {
		node *corev1.Node
		want string
	}{
		"another's claim":        {node(claimedBy(teamB)), "no longer vacant"},
		"another writer's label": {node(labelled(team, "b")), "no longer vacant"},
		"adopted":                {node(tainted(team, "a"), adoptedAs(teamA)), "no longer vacant"},
		"launched":               {node(launchedBy("default")), "no longer vacant"},
		"newer record":           {node(recorded(`{"version":2}`)), "a later release of Bulkhead wrote it"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := company.Stake(tc.node, teamA, noon)
			failsWith(t, err, tc.want)
		})
	}
}

// A kubelet can write this, in the hope that we remove what it cannot.
var forged = recorded(`{"version":1,"state":"claimed","tenancy":"dedicated=db","taints":["dedicated"],"labels":["dedicated"]}`)

func dedicated(n *corev1.Node) {
	*n = *with(n, tainted("dedicated", "db"), labelled("dedicated", "db"))
}

func TestReleaseRemovesOnlyWhatWeWrote(t *testing.T) {
	a := claimedBy(teamA)
	guarded := func(n *corev1.Node) { *n = *tenancy.Edit(n).Guard().Node() }
	provisioned := func(n *corev1.Node) { *n = *tenancy.Edit(n).Isolate(v1alpha1.NodeProvisioned, teamA).Node() }
	for name, tc := range map[string]struct{ node, want *corev1.Node }{
		"a claim":                   {node(claimedBy(stagingA)), node()},
		"a claim that lost its id":  {node(a, unlabelled(idLabel)), node()},
		"a spare":                   {node(spare), node()},
		"a spare, record damaged":   {node(spare, recorded("{")), node()},
		"marks added since":         {node(a, dedicated), node(dedicated)},
		"a label that was there":    {node(labelled(team, "a"), a), node(labelled(team, "a"))},
		"a label changed since":     {node(a, labelled(team, "b")), node(labelled(team, "b"))},
		"a taint changed since":     {node(a, untainted, tainted(team, "b")), node(tainted(team, "b"))},
		"our key, another effect":   {node(a, taintedWith(team, "a", "NoExecute")), node(taintedWith(team, "a", "NoExecute"))},
		"adopted":                   {node(tainted(team, "a"), adoptedAs(teamA)), node(tainted(team, "a"))},
		"adopted and guarded":       {node(tainted(team, "a"), adoptedAs(teamA), guarded), node(tainted(team, "a"))},
		"the guard of a twin":       {node(tainted(guard, ""), labelled(idLabel, teamA.ID()), provisioned), node(tainted(guard, ""))},
		"damaged record":            {node(a, recorded("{")), node(tainted(team, "a"), labelled(team, "a"))},
		"forged on a claimed node":  {node(dedicated, a, forged), node(dedicated, tainted(team, "a"), labelled(team, "a"))},
		"forged on an adopted node": {node(dedicated, adoptedAs(of("dedicated", "db")), forged), node(dedicated)},
		"forged on a spare":         {node(dedicated, spare, forged), node(dedicated)},
		"forged on a shared node":   {node(dedicated, forged), node(dedicated)},
	} {
		t.Run(name, func(t *testing.T) { same(t, "node", tenancy.Edit(tc.node).Release().Node(), tc.want) })
	}
}

// Claiming and adopting begin with a release, which is a forged record's other chance.
func TestForgedRecordChangesNoClaimOrAdoption(t *testing.T) {
	db := adoptedAs(of("dedicated", "db"))
	same(t, "claimed", node(dedicated, forged, claimedBy(teamA)), node(dedicated, claimedBy(teamA)))
	same(t, "adopted", node(dedicated, forged, db), node(dedicated, db))
}

func TestAdoptAddsNoTaint(t *testing.T) {
	same(t, "node", node(tainted(team, "a"), adoptedAs(teamA)), node(
		tainted(team, "a"), labelled(idLabel, teamA.ID()), labelled(v1alpha1.StateLabel, "adopted"),
		recorded(`{"version":1,"state":"adopted","tenancy":"company.com/team=a"}`),
	))
}
