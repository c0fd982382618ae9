package tenancy_test

import (
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"bulkhead.dev/bulkhead/internal/tenancy"
)

func toleratesNumbered(n int) podOption {
	return func(p *corev1.Pod) {
		for i := range n {
			tolerates(product+strconv.Itoa(i), "v")(p)
		}
	}
}

func TestClaim(t *testing.T) {
	claims := func(t tenancy.Tenancy) tenancy.Claim { return tenancy.Claim{Tenancy: t} }
	shared, blanket := tenancy.Claim{}, tenancy.Claim{Blanket: true}
	for name, tc := range map[string]struct {
		pod  *corev1.Pod
		want tenancy.Claim
	}{
		"no toleration":           {pod(), shared},
		"wildcard key":            {pod(tolerates(team, "a")), claims(teamA)},
		"listed value":            {pod(tolerates(env, "staging")), claims(of(env, "staging"))},
		"prefix key":              {pod(tolerates(product, "6")), claims(of(product, "6"))},
		"two keys":                {pod(tolerates(team, "a"), tolerates(env, "staging")), claims(stagingA)},
		"three keys":              {pod(tolerates(product, "6"), tolerates(team, "a"), tolerates(env, "prod")), claims(of(team, "a", env, "prod", product, "6"))},
		"no operator, no effect":  {pod(toleration(corev1.Toleration{Key: team, Value: "a"})), claims(teamA)},
		"the same pair twice":     {pod(tolerates(team, "a"), tolerates(team, "a")), claims(teamA)},
		"NoExecute as well":       {pod(toleratesWith(team, "a", "NoExecute"), tolerates(team, "a")), claims(teamA)},
		"a selector that agrees":  {pod(tolerates(team, "a"), selects(team, "a"), selects(idLabel, teamA.ID())), claims(teamA)},
		"one term of two agrees":  {pod(tolerates(team, "a"), requires(in(team, "b")), requires(in(team, "a", "c"))), claims(teamA)},
		"a selector alone":        {pod(selects(team, "a")), shared},
		"namespace's own value":   {pod(tolerates(owner, "ann")), claims(of(owner, "ann"))},
		"selected namespace":      {pod(tolerates("company.com/vault", "x")), claims(of("company.com/vault", "x"))},
		"stamped":                 {pod(stamped(stagingA)), claims(stagingA)},
		"stamped, toleration cut": {pod(toleratesEverything, selects(idLabel, teamA.ID()), annotated(teamA)), claims(teamA)},
		"annotation alone":        {pod(toleratesEverything, annotated(teamA)), blanket},

		"Exists and a selector":        {pod(toleratesAny(team), selects(team, "a")), claims(teamA)},
		"Exists and an affinity":       {pod(toleratesAny(team), requires(in(team, "a"))), claims(teamA)},
		"Exists and terms that agree":  {pod(toleratesAny(team), requires(in(team, "a"), in("zone", "1")), requires(in(team, "a"))), claims(teamA)},
		"both spellings":               {pod(toleratesAny(team), selects(team, "a"), tolerates(env, "staging")), claims(stagingA)},
		"Exists alone":                 {pod(toleratesAny(team)), blanket},
		"Exists and two values":        {pod(toleratesAny(team), requires(in(team, "a", "b"))), blanket},
		"Exists and terms that differ": {pod(toleratesAny(team), requires(in(team, "a")), requires(in(team, "b"))), blanket},
		"Exists and a term without it": {pod(toleratesAny(team), requires(in(team, "a")), requires(in("zone", "1"))), blanket},
		"Exists and NotIn":             {pod(toleratesAny(team), requires(notIn(team, "a"))), blanket},
		"Exists and the only term that can hold": {
			pod(tolerates(team, "a"), toleratesAny(env), requires(in(team, "b"), in(env, "prod")), requires(in(team, "a"), in(env, "staging"))), claims(stagingA),
		},

		"everything":                {pod(toleratesEverything), blanket},
		"everything and a selector": {pod(toleratesEverything, selects(team, "a")), blanket},
		"everything and a claim":    {pod(toleratesEverything, tolerates(team, "a")), claims(teamA)},
		"the guard":                 {pod(toleratesAny(guard)), blanket},
		"a numeric comparison":      {pod(toleration(corev1.Toleration{Key: product, Operator: "Gt", Value: "5"})), blanket},
		"every NoExecute taint":     {pod(toleration(corev1.Toleration{Operator: "Exists", Effect: "NoExecute"})), shared},
		"CriticalAddonsOnly":        {pod(toleratesAny("CriticalAddonsOnly")), shared},
		"undeclared key":            {pod(tolerates("dedicated", "db"), tolerates("company.com/teams", "a")), shared},
		"undeclared key and claim":  {pod(tolerates("dedicated", "db"), tolerates(team, "a")), claims(teamA)},

		"excepted value":             {pod(tolerates(team, "legacy")), shared},
		"excepted value by selector": {pod(toleratesAny(team), selects(team, "legacy")), shared},
		"excepted value, any effect": {pod(toleratesWith(team, "legacy", "NoExecute")), shared},
	} {
		t.Run(name, func(t *testing.T) {
			before := tc.pod.DeepCopy()
			got, err := company.Claim(tc.pod, namespace("apps", "owner", "ann", "cleared", "true"))
			same(t, "error", message(err), "")
			same(t, "claim", got, tc.want)
			same(t, "pod", tc.pod, before)
		})
	}
}

func TestExceptedValueLeavesTheWholePodAloneUnlessATenancyIsImposed(t *testing.T) {
	free := pod(tolerates(team, "legacy"), tolerates(env, "staging"))
	same(t, "claim", must(company.Claim(free, apps)), tenancy.Claim{Blanket: true})
	pinned := pod(tolerates(team, "legacy"), tolerates(env, "staging"), selects(team, "legacy"))
	same(t, "pinned claim", must(company.Claim(pinned, apps)), tenancy.Claim{})
	bound := pod(tolerates(team, "legacy"), tolerates(owner, "ann"))
	same(t, "imposed claim", must(company.Claim(bound, namespace("ann", "owner", "ann"))), tenancy.Claim{Tenancy: of(owner, "ann")})
}

func TestClaimTakesAsManyPairsAsAllowed(t *testing.T) {
	same(t, "pairs", len(must(company.Claim(pod(toleratesNumbered(32)), apps)).Tenancy.Pairs()), 32)
}

func TestClaimRefuses(t *testing.T) {
	ann := namespace("ann", "owner", "ann")
	for name, tc := range map[string]struct {
		pod  *corev1.Pod
		ns   *corev1.Namespace
		want string
	}{
		"two values": {pod(tolerates(team, "a"), tolerates(team, "b")), apps,
			`the pod claims both company.com/team=a and company.com/team=b, but a key takes one value`},
		"two values in two spellings": {pod(tolerates(team, "a"), toleratesAny(team), selects(team, "b")), apps,
			`the pod claims both company.com/team=a and company.com/team=b, but a key takes one value`},
		"an excepted value and another": {pod(tolerates(team, "legacy"), tolerates(team, "b")), apps,
			`the pod claims both company.com/team=legacy and company.com/team=b, but a key takes one value`},
		"empty value": {pod(tolerates(team, "")), apps,
			`toleration company.com/team has an empty value: give it one, or use operator Exists with a nodeSelector on that key`},
		"invalid value": {pod(tolerates(team, "a,b=c")), apps,
			`toleration company.com/team has the invalid value "a,b=c": it must be a label value`},
		"NoExecute": {pod(toleratesWith(team, "a", "NoExecute")), apps,
			`toleration company.com/team=a has effect NoExecute, but its taint has NoSchedule: use that, or no effect`},
		"PreferNoSchedule": {pod(toleratesWith(team, "a", "PreferNoSchedule")), apps,
			`toleration company.com/team=a has effect PreferNoSchedule, but its taint has NoSchedule: use that, or no effect`},
		"contradicting selector": {pod(tolerates(team, "a"), selects(team, "b")), apps,
			`nodeSelector company.com/team=b contradicts the toleration company.com/team=a`},
		"contradicting affinity": {pod(tolerates(team, "a"), requires(notIn(team, "a"))), apps,
			`required node affinity company.com/team NotIn ["a"] contradicts the pod's tenancy, which is {company.com/team=a}`},
		"another tenancy's id": {pod(tolerates(team, "b"), selects(idLabel, teamA.ID())), apps,
			`nodeSelector ` + idLabel + `=` + teamA.ID() + ` contradicts the pod's tenancy, which is {company.com/team=b}: remove it, and claim nodes with tolerations`},
		"an id and no claim": {pod(toleratesEverything, selects(idLabel, teamA.ID())), apps,
			`nodeSelector ` + idLabel + `=` + teamA.ID() + ` contradicts the pod's tenancy, which is shared: remove it, and claim nodes with tolerations`},
		"an id by affinity": {pod(toleratesEverything, requires(in(idLabel, teamA.ID()))), apps,
			`required node affinity ` + idLabel + ` In ["` + teamA.ID() + `"] contradicts the pod's tenancy, which is shared`},
		"unlisted value": {pod(tolerates(env, "dev")), apps,
			`toleration company.com/environment=dev is not permitted: the isolation policy does not list that value`},
		"unselected namespace": {pod(tolerates("company.com/vault", "x")), apps,
			`toleration company.com/vault=x is not permitted in namespace "apps": the isolation policy's namespaceSelector for that key does not select it`},
		"unlabelled namespace": {pod(tolerates(owner, "ann")), apps,
			`toleration company.com/owner=ann is not permitted in namespace "apps": it has no label owner`},
		"another namespace's value": {pod(tolerates(owner, "bob")), ann,
			`toleration company.com/owner=bob is not permitted in namespace "ann": its label owner is "ann"`},
		"another namespace's value by a forged stamp": {pod(toleratesEverything, selects(idLabel, of(owner, "bob").ID()), annotated(of(owner, "bob"))), ann,
			`toleration company.com/owner=bob is not permitted in namespace "ann": its label owner is "ann"`},
		"an excepted value as a way out": {pod(tolerates(owner, "legacy")), ann,
			`toleration company.com/owner=legacy is not permitted in namespace "ann": its label owner is "ann"`},
		"too many pairs": {pod(toleratesNumbered(33)), apps,
			`the pod claims 33 pairs, and a tenancy has at most 32`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := company.Claim(tc.pod, tc.ns)
			same(t, "refusal", message(err), tc.want)
		})
	}
}

func TestImposed(t *testing.T) {
	ann, injected := namespace("ann", "owner", "ann"), pod(tolerates(owner, "ann")).Spec.Tolerations
	for name, tc := range map[string]struct {
		rules *tenancy.Rules
		pod   *corev1.Pod
		ns    *corev1.Namespace
		want  []corev1.Toleration
	}{
		"omitted":                {company, pod(), ann, injected},
		"beside another claim":   {company, pod(tolerates(team, "a")), ann, injected},
		"beside blanket ones":    {company, pod(toleratesEverything, toleratesAny(owner)), ann, injected},
		"already claimed":        {company, pod(tolerates(owner, "ann")), ann, nil},
		"in the other spelling":  {company, pod(toleratesAny(owner), selects(owner, "ann")), ann, nil},
		"another value, refused": {company, pod(tolerates(owner, "bob")), ann, nil},
		"no label":               {company, pod(), apps, nil},
		"empty label":            {company, pod(), namespace("apps", "owner", ""), nil},
		"excepted label":         {company, pod(), namespace("apps", "owner", "legacy"), nil},
		"unlisted label":         {rules(`taints: [{key: company.com/owner, namespaceLabel: owner, values: [bob]}]`), pod(), ann, nil},
	} {
		t.Run(name, func(t *testing.T) { same(t, "tolerations", tc.rules.Imposed(tc.pod, tc.ns), tc.want) })
	}
}
