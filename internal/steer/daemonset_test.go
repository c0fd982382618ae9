package steer_test

import (
	"encoding/json"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/steer"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

var (
	system   = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system"}}
	ofTeamA  = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"team": "a"}}}
	standing = rules(`{taints: [{key: company.com/team, namespaceLabel: team}], standing: {}}`)
	spares   = rules(`{taints: [{key: company.com/team}], standing: {spare: 1}}`)
	prefixed = rules(`taints: [{key: custom.company.com/*}]`)
)

func daemonSet(ns *corev1.Namespace, template *corev1.Pod) *appsv1.DaemonSet {
	ds := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: "logs"}}
	ds.Spec.Template.Spec = *template.Spec.DeepCopy()
	ds.Spec.Template.Spec.Containers = []corev1.Container{{Name: "main", Image: "logs"}}
	return ds
}

func TestReportedPatchMendsTheDaemonSet(t *testing.T) {
	const (
		misses  = "this agent misses isolated nodes because it does not tolerate "
		confine = "it is not an agent, so it runs only on nodes of its tenancy, and its template must select them"
		pending = "it is not an agent but tolerates isolated nodes, so its pods for them stay Pending"
	)
	a, guarded, id := tolerates(team, "a"), toleratesAny(guard), selects(idLabel, teamA.ID())
	gpu := toleratesAny("nvidia.com/gpu")
	for name, tc := range map[string]struct {
		rules    *tenancy.Rules
		ns       *corev1.Namespace
		template *corev1.Pod
		message  string
		want     *corev1.Pod
	}{
		"agent": {company, system, pod(gpu),
			misses + env + ", " + team + ", " + guard, pod(gpu, toleratesAny(env), toleratesAny(team), guarded)},
		"agent for one value": {standing, system, pod(a), misses + team, pod(a, toleratesAny(team))},
		"agent and spares":    {spares, system, pod(toleratesAny(team)), misses + guard, pod(toleratesAny(team), guarded)},
		"blanket":             {company, apps, pod(toleratesEverything), pending, pod(toleratesEverything, requires(noID, noState, noTwin))},
		"tenant's":            {company, apps, pod(a), confine, pod(a, guarded, id)},
		"tenant's, by selector": {company, apps, pod(toleratesAny(team), selects(team, "a"), selects(pool, "gpu")),
			confine, pod(toleratesAny(team), a, guarded, id, requires(in(pool, "gpu", "gpu-isolated")))},
		"tenant's, by affinity":        {company, apps, pod(toleratesAny(team), requires(in(team, "a"))), confine, pod(toleratesAny(team), a, guarded, id)},
		"tenant's, without the guard":  {company, apps, pod(a, id), confine, pod(a, guarded, id)},
		"tenant's, with an earlier id": {company, apps, pod(a, guarded, selects(idLabel, "t070615878124c2143671309ce36dc530")), confine, pod(a, guarded, id)},
		"imposed":                      {standing, ofTeamA, pod(), confine, pod(a, guarded, id)},
		// Applying the manifest again replaces the tolerations, but keeps the selector that a patch added.
		"imposed, applied again": {standing, ofTeamA, pod(gpu, id), confine, pod(gpu, a, guarded, id)},
	} {
		t.Run(name, func(t *testing.T) {
			ds := daemonSet(tc.ns, tc.template)
			report := must(steer.ReviewDaemonSet(tc.rules, ds, tc.ns))
			if report == nil {
				t.Fatal("no report")
			}
			same(t, "message", report.Message, tc.message)
			same(t, "reviewed DaemonSet", ds, daemonSet(tc.ns, tc.template))

			patched := &appsv1.DaemonSet{}
			must(patched, json.Unmarshal(must(jsonpatch.MergePatch(must(json.Marshal(ds)), []byte(report.Patch))), patched))
			same(t, "patched DaemonSet", patched, daemonSet(tc.ns, tc.want))
			same(t, "report once patched", must(steer.ReviewDaemonSet(tc.rules, patched, tc.ns)), nil)
		})
	}
}

func TestReviewWithNoPatch(t *testing.T) {
	for name, tc := range map[string]struct {
		rules    *tenancy.Rules
		ns       *corev1.Namespace
		template *corev1.Pod
		message  string
	}{
		"agent that tolerates everything":    {company, system, pod(toleratesEverything), ""},
		"the same under a prefix":            {prefixed, system, pod(toleratesEverything), ""},
		"agent where nothing has the guard":  {standing, system, pod(toleratesAny(team)), ""},
		"shared":                             {company, apps, pod(toleratesAny("CriticalAddonsOnly")), ""},
		"tenant's where no twin has a guard": {standing, ofTeamA, pod(tolerates(team, "a"), selects(idLabel, teamA.ID())), ""},
		"agent under a prefix": {prefixed, system, pod(),
			"to run on nodes tainted under custom.company.com/* it needs a toleration with operator Exists and no key, which Bulkhead never adds"},
		"refused": {standing, ofTeamA, pod(tolerates(team, "b")),
			`its pods are refused: toleration company.com/team=b is not permitted in namespace "a": its label team is "a"`},
		"an id and no claim": {company, apps, pod(toleratesEverything, selects(idLabel, teamA.ID())),
			"its pods are refused: it selects " + idLabel + " but claims no tenancy"},
	} {
		var want *v1alpha1.DaemonSetReport
		if tc.message != "" {
			want = &v1alpha1.DaemonSetReport{Namespace: tc.ns.Name, Name: "logs", Message: tc.message}
		}
		same(t, name, must(steer.ReviewDaemonSet(tc.rules, daemonSet(tc.ns, tc.template), tc.ns)), want)
	}
}
