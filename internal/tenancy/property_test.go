package tenancy_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// Few keys and values, so that tenancies often coincide and contain one another.
var (
	someKeys   = []string{team, env, product}
	someValues = []string{"a", "b", "ab"}
)

// forSeeds stops at the first seed that fails, and names it.
func forSeeds(t *testing.T, n uint64, check func(*rand.Rand)) {
	t.Helper()
	for seed := range n {
		if check(rand.New(rand.NewPCG(seed, 0))); t.Failed() {
			t.Fatalf("failed with seed %d", seed)
		}
	}
}

func oneOf[T any](r *rand.Rand, items ...T) T { return items[r.IntN(len(items))] }

func shuffled[T any](r *rand.Rand, items []T) []T {
	r.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

func somePairs(r *rand.Rand) map[string]string {
	asked := map[string]string{}
	for _, key := range someKeys {
		if r.IntN(3) == 0 {
			asked[key] = oneOf(r, someValues...)
		}
	}
	return asked
}

// asking spells the pairs in any way and order, among tolerations that claim nothing.
func asking(r *rand.Rand, asked map[string]string) *corev1.Pod {
	var options []podOption
	var term []corev1.NodeSelectorRequirement
	for _, key := range someKeys {
		value, ok := asked[key]
		switch spelling := r.IntN(3); {
		case !ok && spelling == 0:
			options = append(options, oneOf(r, toleratesAny(key), toleratesEverything, toleratesAny(guard), toleratesAny("CriticalAddonsOnly")))
		case !ok:
		case spelling == 0:
			options = append(options, toleratesWith(key, value, oneOf[corev1.TaintEffect](r, "", "NoSchedule")))
		case spelling == 1:
			options = append(options, toleratesAny(key), selects(key, value))
		default:
			options, term = append(options, toleratesAny(key)), append(term, in(key, value))
		}
	}
	if len(term) > 0 {
		options = append(options, requires(term...))
	}
	return pod(shuffled(r, options)...)
}

func TestIDsAreEqualExactlyForEqualClaims(t *testing.T) {
	open := rules(`taints: [{key: company.com/*}, {key: custom.company.com/*}]`)
	ids, claims := map[string]string{}, map[string]string{}
	forSeeds(t, 5000, func(r *rand.Rand) {
		asked := somePairs(r)
		claim, id := fmt.Sprint(asked), must(open.Claim(asking(r, asked), apps)).Tenancy.ID()
		if other, seen := ids[claim]; seen && other != id {
			t.Errorf("%s has the ids %q and %q", claim, id, other)
		}
		if other, seen := claims[id]; seen && other != claim {
			t.Errorf("id %q stands for %s and %s", id, claim, other)
		}
		ids[claim], claims[id] = id, claim
	})
	same(t, "distinct ids", len(claims), 4*4*4)
}

// oracle is a policy by key. It judges the pairs that a pod was built from, and calls nothing in the package.
type oracle map[string]v1alpha1.TaintRule

func someOracle(r *rand.Rand) oracle {
	o := oracle{}
	for _, key := range someKeys {
		rule := oneOf(r,
			v1alpha1.TaintRule{Key: key},
			v1alpha1.TaintRule{Key: key[:len(key)-2] + "*"},
			v1alpha1.TaintRule{Key: key, Values: []string{"a", "b"}},
			v1alpha1.TaintRule{Key: key, ExceptValues: []string{"b"}},
			v1alpha1.TaintRule{Key: key, NamespaceLabel: "owner"},
			v1alpha1.TaintRule{},
		)
		if rule.Key != "" {
			o[key] = rule
		}
	}
	return o
}

func (o oracle) compile() *tenancy.Rules {
	p := policy(`standing: {}`)
	for _, key := range slices.Sorted(maps.Keys(o)) {
		p.Spec.Taints = append(p.Spec.Taints, o[key])
	}
	return must(tenancy.Compile(p))
}

func (o oracle) judge(asked map[string]string, namespaceOwner string) (claimed map[string]string, permitted bool) {
	claimed, permitted = map[string]string{}, true
	for key, rule := range o {
		value, ok := asked[key]
		if !ok {
			continue
		}
		if slices.Contains(rule.ExceptValues, value) {
			if namespaceOwner != "" && slices.ContainsFunc(slices.Collect(maps.Values(o)), func(r v1alpha1.TaintRule) bool { return r.NamespaceLabel != "" }) {
				continue
			}
			return map[string]string{}, true
		}
		if (rule.Values != nil && !slices.Contains(rule.Values, value)) || (rule.NamespaceLabel != "" && value != namespaceOwner) {
			permitted = false
		}
		claimed[key] = value
	}
	return claimed, permitted
}

type host struct {
	node *corev1.Node
	// pods holds the oracle's verdict on each.
	pods []map[string]string
}

// place ignores taints and selectors, so that the rules alone must keep tenancies apart.
func place(rules *tenancy.Rules, p tenancy.Pod, hosts []*host) *host {
	for _, h := range hosts {
		if len(h.pods) == 0 && p.Refused == nil && p.ID != "" && rules.Claimable(rules.Node(h.node)) {
			h.node = must(rules.Stake(h.node, p.Tenancy, noon)).Node()
		}
		if rules.Fit(p, rules.Node(h.node)) == nil {
			return h
		}
	}
	return nil
}

func TestNoNodeIsMixed(t *testing.T) {
	const arrivals = 16
	forSeeds(t, 400, func(r *rand.Rand) {
		o := someOracle(r)
		rules := o.compile()
		// With an open node for each pod, only a refusal leaves one out.
		hosts := []*host{{node: node(spare)}, {node: node(spare)}}
		for range arrivals {
			hosts = append(hosts, &host{node: node()})
		}
		for range arrivals {
			asked, namespaceOwner := somePairs(r), oneOf(r, someValues...)
			claimed, permitted := o.judge(asked, namespaceOwner)
			h := place(rules, rules.Candidate(asking(r, asked), namespace("apps", "owner", namespaceOwner), false), shuffled(r, hosts))
			if (h != nil) != permitted {
				t.Errorf("%v under %v: placed is %t, want %t", asked, o, h != nil, permitted)
			}
			if h != nil {
				h.pods = append(h.pods, claimed)
			}
			if left := oneOf(r, hosts...); len(left.pods) > 0 {
				left.node, left.pods = tenancy.Edit(left.node).Release().Node(), nil
			}
			for _, h := range hosts {
				taints := map[string]string{}
				for _, taint := range h.node.Spec.Taints {
					taints[taint.Key] = taint.Value
				}
				if slices.ContainsFunc(h.pods, func(claimed map[string]string) bool { return !maps.Equal(claimed, taints) }) {
					t.Errorf("a node tainted %v runs %v", taints, h.pods)
				}
			}
		}
	})
}

// written stores a draft as the API server would: through its merge patch.
func written(before *corev1.Node, draft *tenancy.Draft) *corev1.Node {
	after := &corev1.Node{}
	merged := must(jsonpatch.MergePatch(must(json.Marshal(before)), must(tenancy.Patch(before, draft.Node()))))
	return must(after, json.Unmarshal(merged, after))
}

func TestStakeThenReleaseRestoresTheNode(t *testing.T) {
	forSeeds(t, 500, func(r *rand.Rand) {
		claim := of(team, oneOf(r, someValues...), oneOf(r, env, product), "prod")
		pair := oneOf(r, claim.Pairs()...)
		others := shuffled(r, []nodeOption{
			dedicated, tainted("gpu", ""), taintedWith("gpu", "", "NoExecute"), labelled("zone", "1"), labelled(owner, "ann"),
			func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, "note", "kept") },
		})
		early, late := others[:r.IntN(4)], others[3:3+r.IntN(4)]
		if r.IntN(2) == 0 {
			early = append(slices.Clip(early), labelled(pair.Key, pair.Value))
		}
		if r.IntN(2) == 0 {
			late = append(slices.Clip(late), taintedWith(pair.Key, pair.Value, "NoExecute"))
		}

		original := node(early...)
		claimed := with(written(original, must(company.Stake(original, claim, noon))), late...)
		same(t, "id", company.Node(claimed).ID, claim.ID())
		snapshot := claimed.DeepCopy()
		same(t, "released", written(claimed, tenancy.Edit(claimed).Release()), with(original, late...))
		// Both come from an informer's cache.
		same(t, "the node given to Stake", original, node(early...))
		same(t, "the node given to Edit", claimed, snapshot)
	})
}
