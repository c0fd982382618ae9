package tenancy_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"bulkhead.dev/bulkhead/internal/tenancy"
)

func TestFit(t *testing.T) {
	workload := func(options ...podOption) tenancy.Pod { return company.Candidate(pod(options...), apps, false) }
	daemon := func(ns string, options ...podOption) tenancy.Pod {
		return company.Candidate(pod(options...), namespace(ns), true)
	}
	a, refused := tolerates(team, "a"), workload(tolerates(env, "dev"))
	for name, tc := range map[string]struct {
		pod  tenancy.Pod
		node *corev1.Node
		want error
	}{
		"shared on shared":           {workload(), node(), nil},
		"shared on isolated":         {workload(), node(claimedBy(teamA)), tenancy.ErrOtherTenancy},
		"shared on a spare":          {workload(), node(spare), tenancy.ErrClosed},
		"tenant on its own":          {workload(a), node(claimedBy(teamA)), nil},
		"tenant on one tainted so":   {workload(a), node(tainted(team, "a")), nil},
		"tenant on shared":           {workload(a), node(), tenancy.ErrSharedNode},
		"tenant on an unclaimed one": {workload(a), node(spare), tenancy.ErrClosed},
		"tenant on another's":        {workload(a, toleratesEverything), node(claimedBy(teamB)), tenancy.ErrOtherTenancy},
		"superset on a subset's":     {workload(a, tolerates(env, "staging")), node(claimedBy(teamA)), tenancy.ErrOtherTenancy},
		"subset on a superset's":     {workload(a, toleratesAny(env)), node(claimedBy(stagingA)), tenancy.ErrOtherTenancy},
		"blanket on shared":          {workload(toleratesEverything), node(), nil},
		"blanket on isolated":        {workload(toleratesAny(team)), node(claimedBy(teamA)), tenancy.ErrOtherTenancy},
		"blanket on a booting twin":  {workload(toleratesEverything), node(launchedBy("default-isolated")), tenancy.ErrClosed},
		"excepted on excepted":       {workload(tolerates(team, "legacy")), node(tainted(team, "legacy")), nil},
		"excepted on isolated":       {workload(tolerates(team, "legacy"), tolerates(env, "prod")), node(claimedBy(of(env, "prod"))), tenancy.ErrOtherTenancy},
		"refused on shared":          {refused, node(), refused.Refused},
		"agent on isolated":          {daemon("kube-system"), node(claimedBy(teamA)), nil},
		"agent on a spare":           {daemon("kube-system"), node(spare), nil},
		"other daemon on its own":    {daemon("apps", a), node(claimedBy(teamA)), nil},
		"other daemon on isolated":   {daemon("apps", toleratesEverything), node(claimedBy(teamA)), tenancy.ErrOtherTenancy},
		"workload of kube-system": {
			company.Candidate(pod(toleratesEverything), namespace("kube-system"), false), node(claimedBy(teamA)), tenancy.ErrOtherTenancy,
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := company.Fit(tc.pod, company.Node(tc.node)); !errors.Is(got, tc.want) {
				t.Errorf("got %v, want %v", got, tc.want)
			}
		})
	}
	failsWith(t, refused.Refused, "does not list that value")
}

func TestFitAfterAPolicyEdit(t *testing.T) {
	envGone, aExcepted := rules(`taints: [{key: company.com/team}]`), rules(`taints: [{key: company.com/team, exceptValues: [a]}]`)
	a, staging := tolerates(team, "a"), tolerates(env, "staging")
	for name, tc := range map[string]struct {
		rules *tenancy.Rules
		pod   *corev1.Pod
		node  tenancy.Tenancy
		fits  bool
	}{
		"key gone, pod names every pair":     {envGone, pod(a, staging), stagingA, true},
		"key gone, pod stamped before":       {envGone, pod(stamped(stagingA)), stagingA, true},
		"key gone, pod stamped since":        {envGone, pod(stamped(teamA), staging), stagingA, false},
		"key gone, pod only tolerates it":    {envGone, pod(a, toleratesAny(env)), stagingA, true},
		"value excepted, pod names it":       {aExcepted, pod(a), teamA, true},
		"value excepted, blanket pod":        {aExcepted, pod(toleratesAny(team)), teamA, false},
		"no policy, pod names it":            {&tenancy.Rules{}, pod(a), teamA, true},
		"no policy, blanket pod":             {&tenancy.Rules{}, pod(toleratesEverything), teamA, false},
		"key added, pod stamped before":      {company, pod(stamped(teamA), staging), teamA, true},
		"key added, pod that is not stamped": {company, pod(a, staging), teamA, false},
	} {
		err := tc.rules.Fit(tc.rules.Candidate(tc.pod, apps, false), tc.rules.Node(node(claimedBy(tc.node))))
		same(t, name, err == nil, tc.fits)
	}
}

func TestRepelled(t *testing.T) {
	for name, tc := range map[string]struct {
		pod  *corev1.Pod
		node *corev1.Node
		want bool
	}{
		"by a claim's taint":     {pod(), node(claimedBy(teamA)), true},
		"by the guard":           {pod(), node(spare), true},
		"by its own affinity":    {pod(toleratesEverything, requires(notIn(team, "a"))), node(claimedBy(teamA)), true},
		"not if it tolerates":    {pod(toleratesEverything), node(claimedBy(teamA)), false},
		"not by another's taint": {pod(), node(tainted("gpu", "true")), false},
	} {
		same(t, name, company.Repelled(tc.pod, tc.node), tc.want)
	}
}
