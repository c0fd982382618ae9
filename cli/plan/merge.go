package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"bulkhead.dev/bulkhead/internal/nodepool"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// group is pools that one can replace, sorted by name.
type group []*member

// common returns what all members have.
func (g group) common(of func(*member) map[string]string) map[string]string {
	shared := maps.Clone(of(g[0]))
	for _, m := range g {
		maps.DeleteFunc(shared, func(key, value string) bool { other, ok := of(m)[key]; return !ok || other != value })
	}
	return shared
}

// own returns the pairs that set a member apart.
func (g group) own(m *member) map[string]string {
	shared, own := g.common(func(m *member) map[string]string { return m.pairs }), maps.Clone(m.pairs)
	maps.DeleteFunc(own, func(key, _ string) bool { return shared[key] != "" })
	return own
}

// displace takes the labels that would clash with a tenancy's out of every member.
func displace(groups []group) {
	declared := sets.New[string]()
	for _, g := range groups {
		for _, m := range g {
			declared = declared.Union(sets.KeySet(g.own(m)))
		}
	}
	for _, m := range slices.Concat(groups...) {
		for _, key := range sets.List(declared) {
			if value, labelled := m.labels[key]; labelled && m.pairs[key] == "" {
				m.displaced = append(m.displaced, tenancy.Pair{Key: key, Value: value})
				delete(m.labels, key)
			}
		}
	}
}

// varying returns the values of each label that differs between members, and that no tenancy sets.
func (g group) varying() map[string]sets.Set[string] {
	shared, values := g.common(func(m *member) map[string]string { return m.labels }), map[string]sets.Set[string]{}
	for _, m := range g {
		for key, value := range m.labels {
			if _, same := shared[key]; !same && m.pairs[key] == "" {
				values[key] = values[key].Union(sets.New(value))
			}
		}
	}
	return values
}

// survivor returns the member that can stay as it is and serve for all, or nil.
func (g group) survivor() *member {
	if len(g.varying()) > 0 {
		return nil
	}
	for _, m := range g {
		if len(g.own(m))+len(m.displaced) == 0 && len(m.GetName()) <= maxSourceName {
			return m
		}
	}
	return nil
}

// pool returns the one NodePool.
func (g group) pool(name string) (*unstructured.Unstructured, error) {
	pool := &unstructured.Unstructured{Object: map[string]any{"spec": g[0].rest}}
	if survivor := g.survivor(); survivor != nil {
		pool.Object["spec"] = survivor.Object["spec"]
	}
	pool = pool.DeepCopy()
	pool.SetGroupVersionKind(nodepool.Kind)
	if pool.SetName(name); g.survivor() != nil {
		return pool, nil
	}

	errs := []error{nodepool.SetLimits(pool, g.limits())}
	if budgets, found, _ := unstructured.NestedSlice(g[0].Object, "spec", "disruption", "budgets"); found {
		errs = append(errs, unstructured.SetNestedSlice(pool.Object, budgets, "spec", "disruption", "budgets"))
	}
	labels := g.common(func(m *member) map[string]string { return m.labels })
	for _, taint := range g[0].Spec.Template.Spec.Taints {
		if value := g[0].pairs[taint.Key]; value != "" && g.own(g[0])[taint.Key] == "" && taint.Effect == corev1.TaintEffectNoSchedule {
			errs = append(errs, nodepool.Append(pool, "taints", map[string]any{"key": taint.Key, "value": taint.Value, "effect": string(taint.Effect)}))
			if g[0].Needs(taint.Key) {
				labels[taint.Key] = value
			}
		}
	}
	if len(labels) > 0 {
		errs = append(errs, unstructured.SetNestedStringMap(pool.Object, labels, "spec", "template", "metadata", "labels"))
	}
	varying := g.varying()
	for _, key := range slices.Sorted(maps.Keys(varying)) {
		var values []any
		// Karpenter cannot launch by a requirement's empty value.
		for _, value := range sets.List(varying[key].Delete("")) {
			values = append(values, value)
		}
		if len(values) > 0 {
			errs = append(errs, nodepool.Append(pool, "requirements", map[string]any{"key": key, "operator": string(corev1.NodeSelectorOpIn), "values": values}))
		}
	}
	return pool, errors.Join(errs...)
}

// limits returns the sum of the limits that every member has.
func (g group) limits() corev1.ResourceList {
	pools := make([]*nodepool.Pool, len(g))
	for i, m := range g {
		pools[i] = &nodepool.Pool{}
		pools[i].Spec.Limits = m.Spec.Limits
	}
	return nodepool.Ceiling(pools...)
}

func (g group) losses(name string) (lost []string) {
	model := g[0]
	if survivor := g.survivor(); survivor != nil {
		model = survivor
	}
	byLoss := map[string][]string{}
	for _, m := range g {
		if m.GetName() == name {
			continue
		}
		for _, label := range m.displaced {
			loss := fmt.Sprintf("The label %s of %%s: only a tenancy sets a declared key. Take it out of the selectors of shared pods.", label)
			byLoss[loss] = append(byLoss[loss], m.GetName())
		}
		var limits []string
		for _, resource := range slices.Sorted(maps.Keys(m.Spec.Limits)) {
			limits = append(limits, fmt.Sprint(resource, "=", new(m.Spec.Limits[resource])))
		}
		if len(limits) > 0 {
			loss := fmt.Sprintf("The limit %s of each of %%s: tenancies share one limit. A ResourceQuota can take its place.", strings.Join(limits, ","))
			byLoss[loss] = append(byLoss[loss], m.GetName())
		}
		if m.budgets != model.budgets {
			loss := fmt.Sprintf("The disruption budget %s of %%s: that of %s applies.", m.budgets, model.GetName())
			byLoss[loss] = append(byLoss[loss], m.GetName())
		}
	}
	for _, loss := range slices.Sorted(maps.Keys(byLoss)) {
		lost = append(lost, strings.Replace(loss, " of %s:", " of "+strings.Join(byLoss[loss], ", ")+":", 1))
	}
	lost = append(lost, fmt.Sprintf("A disruption budget for each pool: all tenancies of %s share its twin's.", name))
	varying := g.varying()
	for _, key := range slices.Sorted(maps.Keys(varying)) {
		loss := fmt.Sprintf("The meaning of the label %s: a pod that selects a value still gets it, but other nodes get any. For costs, use a TagPolicy.", key)
		if varying[key].Has("") {
			loss = fmt.Sprintf("The empty label %s: a pod that selects it will wait. Have nodes announce it, under a LabelPolicy.", key)
		}
		lost = append(lost, loss)
	}
	return append(lost, "Selectors on karpenter.sh/nodepool that name a replaced pool: change them to "+name+".")
}
