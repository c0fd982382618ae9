// Package plan finds NodePools that differ only by taints and labels, and works out what replaces them.
package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/nodepool"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// The bounds of an IsolationPolicy.
const (
	maxSourceName = 54
	maxValues     = 512
	maxListed     = 64
)

// Plan is a migration.
type Plan struct {
	Merges []Merge `json:"merges"`
	// Kept, Losses and Steps are sentences.
	Kept      []string                     `json:"kept"`
	Losses    []string                     `json:"losses"`
	Steps     []string                     `json:"steps"`
	Manifests []*unstructured.Unstructured `json:"manifests"`
}

// Merge is one pool that replaces several.
type Merge struct {
	Pool     string   `json:"pool"`
	Replaces []string `json:"replaces"`
}

type planner struct {
	Plan
	names     sets.Set[string]
	listed    []v1alpha1.IsolatedNodePool
	remaining []remainder
	// moving has the values of each key that becomes declared, and staying those that are left alone for good.
	moving, staying map[string]sets.Set[string]
}

// remainder is a pool that exists after the migration, with the pairs that it is still tainted for.
type remainder struct {
	v1alpha1.IsolatedNodePool
	pairs map[string]string
	// listed is set if it replaces tenants' pools.
	listed bool
}

// Make returns the plan for the pools, whatever their order. Staged, its policy moves no tenant yet.
func Make(pools []*nodepool.Pool, staged bool) (Plan, error) {
	p := &planner{
		Plan:  Plan{Merges: []Merge{}, Kept: []string{}, Losses: []string{}, Steps: []string{}, Manifests: []*unstructured.Unstructured{}},
		names: sets.New[string](), moving: map[string]sets.Set[string]{}, staying: map[string]sets.Set[string]{},
	}
	groups, loners, err := p.sort(pools)
	if err != nil || len(groups) == 0 {
		return p.Plan, err
	}
	p.Steps = append(p.Steps, "Install Bulkhead, and run kubectl bulkhead doctor after each step.",
		"Apply the output of plan --staged. It has every tenant in exceptValues, so none moves yet. Patch the DaemonSets that doctor names.")
	displace(groups)
	for _, g := range groups {
		if err := p.merge(g); err != nil {
			return Plan{}, err
		}
	}
	if len(p.moving) == 0 {
		p.Steps[1] = "Apply this output."
		p.Steps = p.Steps[1:]
		return p.Plan, nil
	}
	for _, m := range loners {
		p.remaining = append(p.remaining, remainder{v1alpha1.IsolatedNodePool{Name: m.GetName()}, m.pairs, false})
	}
	for _, r := range p.remaining {
		p.accommodate(r)
	}
	if len(p.listed) > 1 {
		p.Losses = append(p.Losses, "The tie between a tenant and a kind of node: a tenancy can launch from any listed pool whose taints its pods tolerate. Select karpenter.sh/nodepool where that matters.")
	}
	return p.Plan, p.addPolicy(staged)
}

// sort returns the pools that can merge, and the others.
func (p *planner) sort(pools []*nodepool.Pool) (groups []group, loners []*member, _ error) {
	var all []group
	for _, pool := range slices.SortedFunc(slices.Values(pools), func(a, b *nodepool.Pool) int { return strings.Compare(a.GetName(), b.GetName()) }) {
		p.names.Insert(pool.GetName())
		if _, derived := pool.Source(); derived {
			continue
		}
		m, err := newMember(pool)
		if err != nil {
			return nil, nil, fmt.Errorf("NodePool %s: %w", pool.GetName(), err)
		}
		if i := slices.IndexFunc(all, func(g group) bool { return g[0].signature == m.signature }); i >= 0 && pool.Spec.Replicas == nil {
			all[i] = append(all[i], m)
		} else {
			all = append(all, group{m})
		}
	}
	for _, g := range all {
		if len(g) > 1 {
			groups = append(groups, g)
			continue
		}
		why := "differs from every other in more than taints, labels, limits and budgets"
		if g[0].Spec.Replicas != nil {
			why = "is static"
		}
		loners, p.Kept = append(loners, g[0]), append(p.Kept, fmt.Sprintf("%s %s.", g[0].GetName(), why))
	}
	return groups, loners, nil
}

func (p *planner) merge(g group) error {
	name := "shared"
	for i := 2; p.names.HasAny(name, name+v1alpha1.TwinSuffix); i++ {
		name = fmt.Sprint("shared-", i)
	}
	listed := v1alpha1.IsolatedNodePool{Name: name}
	if survivor := g.survivor(); survivor != nil {
		// Its limits stay the shared pods', so the tenants' go to the twin.
		name = survivor.GetName()
		listed = v1alpha1.IsolatedNodePool{Name: name, Limits: slices.DeleteFunc(slices.Clone(g), func(m *member) bool { return m == survivor }).limits()}
		if len(listed.Limits) == 0 && len(survivor.Spec.Limits) > 0 {
			p.Losses = append(p.Losses, fmt.Sprintf("Freedom from the limits of %s: they now count the nodes of the pools that it replaces. Raise them first.", name))
		}
	}
	p.names.Insert(name)
	pool, err := g.pool(name)
	merge, tenants := Merge{Pool: name}, false
	for _, m := range g {
		if m.GetName() == name {
			continue
		}
		step := fmt.Sprintf("Set the cpu limit of %s to 0, drain its nodes, and delete it once it has none.", m.GetName())
		var added []string
		own := g.own(m)
		for _, key := range slices.Sorted(maps.Keys(own)) {
			if !p.moving[key].Has(own[key]) {
				p.moving[key], added = p.moving[key].Union(sets.New(own[key])), append(added, tenancy.Pair{Key: key, Value: own[key]}.String())
			}
		}
		if len(added) > 0 {
			step = "Take " + strings.Join(added, " and ") + " out of exceptValues. " + step
		}
		merge.Replaces, p.Steps, tenants = append(merge.Replaces, m.GetName()), append(p.Steps, step), tenants || len(own) > 0
	}
	p.Merges, p.Manifests, p.Losses = append(p.Merges, merge), append(p.Manifests, pool), append(p.Losses, g.losses(name)...)
	p.remaining = append(p.remaining, remainder{listed, g.common(func(m *member) map[string]string { return m.pairs }), tenants})
	return err
}

// accommodate keeps a pool working whose own taints are on a key that becomes declared: its tenant is left alone,
// unless that tenant also has a pool that merges.
func (p *planner) accommodate(r remainder) {
	declared := maps.Clone(r.pairs)
	maps.DeleteFunc(declared, func(key, _ string) bool { return p.moving[key] == nil })
	for _, key := range slices.Sorted(maps.Keys(declared)) {
		if value := declared[key]; !r.listed && !p.moving[key].Has(value) {
			p.staying[key] = p.staying[key].Union(sets.New(value))
			return
		}
	}
	for key, value := range declared {
		p.moving[key].Insert(value)
	}
	if r.listed || len(declared) > 0 {
		p.listed = append(p.listed, r.IsolatedNodePool)
	}
}

func (p *planner) addPolicy(staged bool) error {
	policy := &v1alpha1.IsolationPolicy{Spec: v1alpha1.IsolationPolicySpec{NodePools: p.listed}}
	policy.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("IsolationPolicy"))
	policy.SetName(v1alpha1.IsolationPolicyName)
	for _, key := range slices.Sorted(maps.Keys(p.moving)) {
		rule := v1alpha1.TaintRule{Key: key, Values: sets.List(p.moving[key]), ExceptValues: sets.List(p.staying[key])}
		if staged {
			rule.ExceptValues = sets.List(p.staying[key].Union(p.moving[key]))
		}
		if len(rule.Values) > maxValues {
			rule.Values = nil
		}
		if len(rule.ExceptValues) > maxValues {
			return fmt.Errorf("%s has %d values to except, and a policy takes %d: plan without --staged", key, len(rule.ExceptValues), maxValues)
		}
		policy.Spec.Taints = append(policy.Spec.Taints, rule)
	}
	if max(len(policy.Spec.Taints), len(p.listed)) > maxListed {
		return fmt.Errorf("the plan has %d keys and %d pools, and a policy takes %d of each: plan fewer pools at a time", len(policy.Spec.Taints), len(p.listed), maxListed)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(policy)
	p.Manifests = append(p.Manifests, &unstructured.Unstructured{Object: fields})
	return err
}
