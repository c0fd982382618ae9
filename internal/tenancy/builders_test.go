package tenancy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

const (
	team    = "company.com/team"
	env     = "company.com/environment"
	owner   = "company.com/owner"
	product = "custom.company.com/product"

	idLabel = v1alpha1.TenancyLabel
	guard   = v1alpha1.GuardTaint
)

var (
	company = rules(`
taints:
- {key: company.com/team, value: "*", exceptValues: [legacy]}
- {key: company.com/environment, values: [staging, prod]}
- {key: company.com/owner, namespaceLabel: owner, exceptValues: [legacy]}
- {key: custom.company.com/*}
- {key: company.com/vault, namespaceSelector: {matchLabels: {cleared: "true"}}}
standing: {nodeSelector: {matchLabels: {pool: shared}}}
nodePools: [{name: default}]`)

	teamA    = of(team, "a")
	teamB    = of(team, "b")
	stagingA = of(team, "a", env, "staging")

	apps = namespace("apps")
	noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func policy(spec string) *v1alpha1.IsolationPolicy {
	p := &v1alpha1.IsolationPolicy{ObjectMeta: metav1.ObjectMeta{UID: "uid", Generation: 3}}
	return must(p, yaml.UnmarshalStrict([]byte(spec), &p.Spec))
}

func rules(spec string) *tenancy.Rules { return must(tenancy.Compile(policy(spec))) }

func pairs(keysAndValues ...string) map[string]string {
	m := map[string]string{}
	for i := 0; i < len(keysAndValues); i += 2 {
		m[keysAndValues[i]] = keysAndValues[i+1]
	}
	return m
}

func of(keysAndValues ...string) tenancy.Tenancy { return tenancy.New(pairs(keysAndValues...)) }

func namespace(name string, labels ...string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: pairs(labels...)}}
}

type podOption func(*corev1.Pod)

func pod(options ...podOption) *corev1.Pod {
	p := &corev1.Pod{}
	for _, apply := range options {
		apply(p)
	}
	return p
}

func toleration(t corev1.Toleration) podOption {
	return func(p *corev1.Pod) { p.Spec.Tolerations = append(p.Spec.Tolerations, t) }
}

func tolerates(key, value string) podOption { return toleratesWith(key, value, "NoSchedule") }

func toleratesWith(key, value string, effect corev1.TaintEffect) podOption {
	return toleration(corev1.Toleration{Key: key, Operator: "Equal", Value: value, Effect: effect})
}

func toleratesAny(key string) podOption {
	return toleration(corev1.Toleration{Key: key, Operator: "Exists"})
}

var toleratesEverything = toleratesAny("")

func selects(key, value string) podOption {
	return func(p *corev1.Pod) {
		if p.Spec.NodeSelector == nil {
			p.Spec.NodeSelector = map[string]string{}
		}
		p.Spec.NodeSelector[key] = value
	}
}

// requires adds one term to the required affinity, so several are alternatives.
func requires(all ...corev1.NodeSelectorRequirement) podOption {
	return func(p *corev1.Pod) {
		terms := append(tenancy.RequiredTerms(&p.Spec), corev1.NodeSelectorTerm{MatchExpressions: all})
		p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms},
		}}
	}
}

func in(key string, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: "In", Values: values}
}

func notIn(key string, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: "NotIn", Values: values}
}

func annotated(t tenancy.Tenancy) podOption {
	return func(p *corev1.Pod) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, v1alpha1.TenancyAnnotation, t.Text()) }
}

// stamped makes a pod look as admission leaves it.
func stamped(t tenancy.Tenancy) podOption {
	return func(p *corev1.Pod) {
		for _, pair := range t.Pairs() {
			tolerates(pair.Key, pair.Value)(p)
		}
		toleratesAny(guard)(p)
		selects(idLabel, t.ID())(p)
		annotated(t)(p)
	}
}

type nodeOption func(*corev1.Node)

// node is a standing node of the company policy, unless an option says otherwise.
func node(options ...nodeOption) *corev1.Node {
	return with(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", ResourceVersion: "7", Labels: pairs("pool", "shared")}}, options...)
}

func with(n *corev1.Node, options ...nodeOption) *corev1.Node {
	n = n.DeepCopy()
	for _, apply := range options {
		apply(n)
	}
	return n
}

func labelled(key, value string) nodeOption {
	return func(n *corev1.Node) { n.Labels[key] = value }
}

func unlabelled(key string) nodeOption {
	return func(n *corev1.Node) { delete(n.Labels, key) }
}

func tainted(key, value string) nodeOption { return taintedWith(key, value, "NoSchedule") }

func taintedWith(key, value string, effect corev1.TaintEffect) nodeOption {
	return func(n *corev1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Value: value, Effect: effect})
	}
}

func untainted(n *corev1.Node) { n.Spec.Taints = nil }

func recorded(text string) nodeOption {
	return func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, v1alpha1.RecordAnnotation, text) }
}

func launchedBy(pool string) nodeOption { return labelled("karpenter.sh/nodepool", pool) }

var unregistered = taintedWith("karpenter.sh/unregistered", "", "NoExecute")

func claimedBy(t tenancy.Tenancy) nodeOption {
	return func(n *corev1.Node) { *n = *must(company.Stake(n, t, noon)).Confirm().Node() }
}

func adoptedAs(t tenancy.Tenancy) nodeOption {
	return func(n *corev1.Node) { *n = *tenancy.Edit(n).Adopt(t).Node() }
}

func spare(n *corev1.Node) { *n = *tenancy.Edit(n).Spare().Node() }

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmp.Transformer("String", tenancy.Tenancy.String)); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func message(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func failsWith(t *testing.T, err error, part string) {
	t.Helper()
	if !strings.Contains(message(err), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}
