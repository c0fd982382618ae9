package tenancy_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"bulkhead.dev/bulkhead/internal/tenancy"
)

func TestIsDaemonVerifiesTheOwner(t *testing.T) {
	ownedBy := func(apiVersion, kind, name string, uid types.UID) podOption {
		return func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: uid, Controller: new(true)}}
		}
	}
	mirror := func(p *corev1.Pod) { p.Annotations = pairs(corev1.MirrorPodAnnotationKey, "hash") }
	daemonSets := func(_, name string) types.UID { return map[string]types.UID{"logs": "logs-uid"}[name] }
	host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{UID: "n1-uid"}}
	for name, tc := range map[string]struct {
		pod  *corev1.Pod
		node *corev1.Node
		want bool
	}{
		"no owner":               {pod(), host, false},
		"DaemonSet":              {pod(ownedBy("apps/v1", "DaemonSet", "logs", "logs-uid")), nil, true},
		"wrong UID":              {pod(ownedBy("apps/v1", "DaemonSet", "logs", "guess")), host, false},
		"no such DaemonSet":      {pod(ownedBy("apps/v1", "DaemonSet", "none", "")), host, false},
		"another group's kind":   {pod(ownedBy("example.com/v1", "DaemonSet", "logs", "logs-uid")), host, false},
		"mirror":                 {pod(mirror, ownedBy("v1", "Node", "n1", "n1-uid")), host, true},
		"mirror annotation only": {pod(mirror), host, false},
		"node owner only":        {pod(ownedBy("v1", "Node", "n1", "n1-uid")), host, false},
		"another node's mirror":  {pod(mirror, ownedBy("v1", "Node", "n2", "n2-uid")), host, false},
		"unbound mirror":         {pod(mirror, ownedBy("v1", "Node", "n1", "n1-uid")), nil, false},
	} {
		same(t, name, tenancy.IsDaemon(tc.pod, tc.node, daemonSets), tc.want)
	}
}

func TestCandidateAndResident(t *testing.T) {
	type verdict struct {
		ID                string
		Recorded, Refused bool
	}
	records := func(t tenancy.Tenancy) verdict { return verdict{ID: t.ID(), Recorded: true} }
	a, refused, dev := tolerates(team, "a"), verdict{Refused: true}, of(env, "dev")
	for name, tc := range map[string]struct {
		pod                 *corev1.Pod
		candidate, resident verdict
	}{
		"shared":                        {pod(), verdict{}, verdict{}},
		"plain claim":                   {pod(a), verdict{ID: teamA.ID()}, verdict{ID: teamA.ID()}},
		"stamped":                       {pod(stamped(teamA)), records(teamA), records(teamA)},
		"stamped, key added since":      {pod(stamped(teamA), tolerates(env, "staging")), records(teamA), records(teamA)},
		"stamped, value unlisted since": {pod(stamped(dev)), verdict{ID: dev.ID(), Refused: true}, records(dev)},
		"annotated, key added since":    {pod(a, tolerates(env, "staging"), annotated(teamA)), verdict{ID: stagingA.ID()}, records(teamA)},
		"annotation it cannot run with": {pod(annotated(teamA)), verdict{}, verdict{}},
		"id that outranks annotation":   {pod(a, annotated(teamA), selects(idLabel, teamB.ID())), refused, records(teamB)},
		"invented id":                   {pod(selects(idLabel, "42")), refused, refused},
	} {
		t.Run(name, func(t *testing.T) {
			judge := func(p tenancy.Pod) verdict { return verdict{p.ID, p.Recorded, p.Refused != nil} }
			same(t, "candidate", judge(company.Candidate(tc.pod, apps, false)), tc.candidate)
			same(t, "resident", judge(company.Resident(tc.pod, apps, false)), tc.resident)
		})
	}
}

func TestRestorable(t *testing.T) {
	runs := func(options ...podOption) tenancy.Pod { return company.Resident(pod(options...), apps, false) }
	a, daemon := runs(stamped(teamA)), company.Resident(pod(), apps, true)
	for name, tc := range map[string]struct {
		node      *corev1.Node
		residents []tenancy.Pod
		want      bool
	}{
		"one tenancy and a daemon": {node(), []tenancy.Pod{a, daemon, a}, true},
		"no workload":              {node(), []tenancy.Pod{daemon}, false},
		"two tenancies":            {node(), []tenancy.Pod{a, runs(stamped(teamB))}, false},
		"a shared pod":             {node(), []tenancy.Pod{a, runs()}, false},
		"not recorded":             {node(), []tenancy.Pod{runs(tolerates(team, "a"))}, false},
		"no longer permitted":      {node(), []tenancy.Pod{runs(stamped(of(env, "dev")))}, false},
		"not standing":             {node(unlabelled("pool")), []tenancy.Pod{a}, false},
		"another writer's label":   {node(labelled(team, "b")), []tenancy.Pod{a}, false},
	} {
		got, ok := company.Restorable(company.Node(tc.node), tc.residents)
		same(t, name, ok, tc.want)
		if ok {
			same(t, name, got, teamA)
		}
	}
}
