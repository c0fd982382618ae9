package tenancy_test

import (
	"testing"
	"time"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

func TestExactKeyWinsThenLongestPrefix(t *testing.T) {
	r := rules(`
taints:
- {key: x.com/*, value: short}
- {key: x.com/gpu-model, value: exact}
- {key: x.com/gpu-*, value: long}`)
	for key, winner := range map[string]string{"x.com/disk": "short", "x.com/gpu-count": "long", "x.com/gpu-model": "exact", "x.com/gpu-models": "long"} {
		for _, value := range []string{"short", "long", "exact"} {
			same(t, key+"="+value+" permitted", r.Permit(of(key, value), apps) == nil, value == winner)
		}
	}
	same(t, "a subdomain declared", r.Declares("sub.x.com/disk"), false)
	exact, prefixes := r.Keys()
	same(t, "keys", [][]string{exact, prefixes}, [][]string{{"x.com/gpu-model"}, {"x.com/", "x.com/gpu-"}})
}

func TestPermitRefusesWhatThePolicyNoLongerCovers(t *testing.T) {
	failsWith(t, company.Permit(of(team, "a", "gone", "x"), apps), "the isolation policy no longer covers gone=x: create the pod again")
	failsWith(t, company.Permit(of(team, "legacy"), apps), "no longer covers company.com/team=legacy")
}

func TestEnforced(t *testing.T) {
	for name, tc := range map[string]struct {
		policy *v1alpha1.IsolationPolicy
		want   tenancy.Tenancy
	}{
		"no policy": {nil, of()},
		"Audit":     {policy(`{mode: Audit, taints: [{key: company.com/team}]}`), of()},
		"Enforce":   {policy(`{mode: Enforce, taints: [{key: company.com/team}]}`), teamA},
	} {
		same(t, name, must(must(tenancy.Enforced(tc.policy)).Claim(pod(tolerates(team, "a")), apps)).Tenancy, tc.want)
	}
}

func TestCompileNamesTheBadField(t *testing.T) {
	const bad = `{matchExpressions: [{key: k, operator: In}]}`
	for spec, want := range map[string]string{
		`taints: [{key: k, namespaceSelector: ` + bad + `}]`: "namespaceSelector of k: ",
		`agents: {namespaceSelector: ` + bad + `}`:           "agents.namespaceSelector: ",
		`standing: {nodeSelector: ` + bad + `}`:              "standing.nodeSelector: ",
		`standing: {releaseAfter: soon}`:                     "standing.releaseAfter: ",
	} {
		_, err := tenancy.Compile(policy(spec))
		failsWith(t, err, want)
	}
}

func TestReleaseAfter(t *testing.T) {
	same(t, "default", rules(`standing: {}`).Standing.ReleaseAfter, 5*time.Minute)
	same(t, "given", rules(`standing: {releaseAfter: 1h30m}`).Standing.ReleaseAfter, 90*time.Minute)
	same(t, "never", rules(`standing: {releaseAfter: Never}`).Standing.NeverRelease, true)
}

func TestRoom(t *testing.T) {
	const capped = `{maxNodes: 10, maxNodesPerTenancy: 3}`
	for name, tc := range map[string]struct {
		standing string
		all, own int
		want     error
	}{
		"no caps":          {`{}`, 5000, 5000, nil},
		"one below both":   {capped, 9, 2, nil},
		"tenancy's cap":    {capped, 9, 3, tenancy.ErrTenancyCap},
		"cluster's cap":    {capped, 10, 2, tenancy.ErrClusterCap},
		"a lowered cap":    {capped, 12, 0, tenancy.ErrClusterCap},
		"zero is not none": {`{maxNodes: 0}`, 0, 0, tenancy.ErrClusterCap},
	} {
		same(t, name, message(rules("standing: "+tc.standing).Standing.Room(tc.all, tc.own)), message(tc.want))
	}
}

func TestTwinsLeaveOutANameThatIsTaken(t *testing.T) {
	p := policy(`nodePools: [{name: gpu}, {name: taken}, {name: default}]`)
	p.Status.NodePools = []v1alpha1.NodePoolStatus{{Name: "gpu", Reason: v1alpha1.ReasonReady}, {Name: "taken", Reason: v1alpha1.ReasonNameTaken}}
	same(t, "twins", must(tenancy.Compile(p)).Twins(), []string{"default-isolated", "gpu-isolated"})
}

func TestAgentNamespaces(t *testing.T) {
	const selected = `{namespaceSelector: {matchLabels: {name: monitoring}}}`
	for _, tc := range []struct {
		agents, ns     string
		agent, trusted bool
	}{
		{`{}`, "kube-system", true, true},
		{`{}`, "bulkhead-system", true, true},
		{`{}`, "apps", false, false},
		{selected, "monitoring", true, true},
		{selected, "kube-system", false, false},
		{`{namespaceSelector: {}}`, "apps", true, false},
	} {
		r, ns := rules("agents: "+tc.agents), namespace(tc.ns, "name", tc.ns)
		same(t, tc.ns+" has agents under "+tc.agents, r.AgentNamespace(ns), tc.agent)
		same(t, tc.ns+" is trusted under "+tc.agents, r.TrustedNamespace(ns), tc.trusted)
	}
}
