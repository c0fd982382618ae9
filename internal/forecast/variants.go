package forecast

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/labelrules"
	"bulkhead.dev/bulkhead/internal/nodepool"
)

// maxOverlaps bounds the search for nodes that meet several expectations, which could grow exponentially.
const maxOverlaps = 256

type labelSet = map[string]v1alpha1.LabelValue

// Variants returns the label sets that nodes of a source pool will get, each with the nodes that get it.
// What the operator expects comes first. The rules must be those for that pool.
func Variants(source *nodepool.Pool, rules labelrules.Rules, learned Catalogue) []v1alpha1.Expectation {
	var expected []v1alpha1.Expectation
	for _, policy := range rules.Policies {
		expected = append(expected, policy.Spec.Expect...)
	}
	regions := make([]region, len(expected))
	for i, e := range expected {
		regions[i] = regionOf(e.Requirements)
	}

	var order []string
	labelsOf, regionsOf := map[string]labelSet{}, map[string][]region{}
	add := func(r region, taught map[string]string) {
		labels := labelSet{}
		for key, value := range taught {
			labels[key] = v1alpha1.LabelValue(value)
		}
		for i, e := range expected {
			if r.within(regions[i]) {
				maps.Copy(labels, e.Labels)
			}
		}
		maps.DeleteFunc(labels, func(key string, value v1alpha1.LabelValue) bool { return !adds(source, rules, key, string(value)) })
		if len(labels) == 0 || !launchable(source, r) {
			return
		}
		id := fmt.Sprint(labels)
		if labelsOf[id] == nil {
			order, labelsOf[id] = append(order, id), labels
		}
		regionsOf[id] = unite(regionsOf[id], r)
	}
	for _, r := range overlaps(regions) {
		add(r, nil)
	}
	for _, e := range learned.Entries {
		if e.NodeClass == source.Spec.Template.Spec.NodeClassRef.String() {
			add(region{corev1.LabelInstanceTypeStable: only(e.InstanceType), nodepool.CapacityTypeLabel: only(e.CapacityType)}, e.Labels)
		}
	}

	var variants []v1alpha1.Expectation
	for _, id := range order {
		for _, r := range regionsOf[id] {
			variants = append(variants, v1alpha1.Expectation{Requirements: r.requirements(), Labels: labelsOf[id]})
		}
	}
	return variants
}

// Follows reports whether a stored variant can become the wanted one without drifting a node:
// Karpenter replaces the nodes of a pool whose labels change or whose requirements narrow.
func Follows(stored, wanted v1alpha1.Expectation) bool {
	return maps.Equal(stored.Labels, wanted.Labels) && regionOf(stored.Requirements).within(regionOf(wanted.Requirements))
}

// Invalid says which of a policy's expected labels cannot be in a variant, if any.
func Invalid(policy *v1alpha1.LabelPolicy, rules labelrules.Rules) string {
	neighbours := slices.DeleteFunc(slices.Clone(rules.Policies), func(other v1alpha1.LabelPolicy) bool {
		return other.Name != policy.Name && !sets.New(other.Spec.NodePools...).HasAny(policy.Spec.NodePools...)
	})
	rules.Policies = []v1alpha1.LabelPolicy{*policy}
	for i, e := range policy.Spec.Expect {
		for _, key := range slices.Sorted(maps.Keys(e.Labels)) {
			if verdict, provision := rules.Check(key, string(e.Labels[key])); !provision {
				return fmt.Sprintf("expect[%d] has %q, but %s.", i, key, cmp.Or(verdict.Message, "its rule in spec.labels lacks provision"))
			}
			if rival := contradiction(e, key, neighbours); rival != "" {
				return fmt.Sprintf("expect[%d] has %q, but %s gives some of the same nodes another value: add requirements that set them apart.", i, key, rival)
			}
		}
	}
	return ""
}

// contradiction names an expectation that a node can meet together with this one, and that differs on the key.
func contradiction(e v1alpha1.Expectation, key string, policies []v1alpha1.LabelPolicy) string {
	for _, policy := range policies {
		for i, other := range policy.Spec.Expect {
			if value, ok := other.Labels[key]; ok && value != e.Labels[key] && !regionOf(e.Requirements).and(regionOf(other.Requirements)).empty() {
				return fmt.Sprintf("expect[%d] of LabelPolicy %s", i, policy.Name)
			}
		}
	}
	return ""
}

// overlaps returns the regions and their intersections, so that a pod can select labels of several expectations.
func overlaps(regions []region) []region {
	var all []region
	add := func(r region) {
		if !r.empty() && !slices.ContainsFunc(all, func(have region) bool { return have.within(r) && r.within(have) }) {
			all = append(all, r)
		}
	}
	for _, r := range regions {
		add(r)
	}
	for i := 0; i < len(all) && len(all) < maxOverlaps; i++ {
		for _, r := range regions {
			add(all[i].and(r))
		}
	}
	return all
}

// adds reports whether the label may be in a variant, and tells Karpenter something new.
func adds(source *nodepool.Pool, rules labelrules.Rules, key, value string) bool {
	_, provision := rules.Check(key, value)
	_, known := source.Spec.Template.Metadata.Labels[key]
	return provision && !known && source.Allows(key, value)
}

func launchable(source *nodepool.Pool, r region) bool {
	for key, v := range r {
		if !v.except && !slices.ContainsFunc(v.listed.UnsortedList(), func(value v1alpha1.LabelValue) bool { return source.Allows(string(key), string(value)) }) {
			return false
		}
	}
	return true
}

func only(value string) values { return values{listed: sets.New(v1alpha1.LabelValue(value))} }
