package plan

import (
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"bulkhead.dev/bulkhead/internal/nodepool"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// undeclarable matches the taint keys that an IsolationPolicy refuses.
var undeclarable = regexp.MustCompile(`^([^/]*\.)?(kubernetes\.io|k8s\.io|karpenter\.sh|bulkhead\.dev)/`)

// launching matches the labels by which Karpenter chooses an instance. In a template they act as requirements.
var launching = regexp.MustCompile(`^((beta\.)?kubernetes\.io/(arch|os|instance-type)|node\.kubernetes\.io/(instance-type|windows-build)|(topology|karpenter)\.[^/]+/.*)$`)

// defaults are those of Karpenter's CRD. A saved file may or may not spell them out.
var defaults = []struct {
	value string
	path  []string
}{
	{"720h", []string{"template", "spec", "expireAfter"}},
	{"0s", []string{"disruption", "consolidateAfter"}},
	{"WhenEmptyOrUnderutilized", []string{"disruption", "consolidationPolicy"}},
}

// member is a pool, taken apart into what a merge may change and what it may not.
type member struct {
	*nodepool.Pool
	// pairs are the taints that a tenancy could stand for, and labels all that the pool fixes for its nodes.
	pairs, labels map[string]string
	// displaced are labels on a key that becomes declared, with no taint to match. A tenancy's label would clash.
	displaced []tenancy.Pair
	budgets   string
	// rest is the spec without those and without limits. Pools merge only if their signatures, its canonical text, are equal.
	rest      map[string]any
	signature string
}

func newMember(pool *nodepool.Pool) (*member, error) {
	m, node := &member{Pool: pool, pairs: map[string]string{}, labels: map[string]string{}}, pool.Node()
	for _, taint := range node.Spec.Taints {
		if p, ok := tenancy.TaintPair(node, taint); ok && taint.Effect == corev1.TaintEffectNoSchedule && !undeclarable.MatchString(p.Key) {
			// A label of the same name must agree, since the tenancy sets it.
			if label, labelled := node.Labels[p.Key]; !labelled || label == p.Value {
				m.pairs[p.Key] = p.Value
			}
		}
	}
	maps.Copy(m.labels, pool.Spec.Template.Metadata.Labels)
	rest, _, err := unstructured.NestedMap(pool.Object, "spec")
	if err != nil {
		return nil, err
	}
	m.rest = rest
	budgets, found, _ := unstructured.NestedFieldNoCopy(rest, "disruption", "budgets")
	if !found {
		budgets = []any{map[string]any{"nodes": "10%"}}
	}
	m.budgets = canonical(budgets)
	unstructured.RemoveNestedField(rest, "limits")
	unstructured.RemoveNestedField(rest, "disruption", "budgets")
	unstructured.RemoveNestedField(rest, "template", "metadata", "labels")
	err = errors.Join(
		m.drop("taints", func(t map[string]any) bool { return m.paired(t) && t["effect"] == string(corev1.TaintEffectNoSchedule) }),
		// A requirement with one value is another way to write a label.
		m.drop("requirements", func(r map[string]any) bool {
			key, _ := r["key"].(string)
			return m.paired(r) && r["operator"] == string(corev1.NodeSelectorOpIn) && canonical(r["values"]) == canonical([]any{m.pairs[key]})
		}))

	plain := (&unstructured.Unstructured{Object: rest}).DeepCopy().Object
	for _, d := range defaults {
		if value, _, _ := unstructured.NestedString(plain, d.path...); value == d.value {
			unstructured.RemoveNestedField(plain, d.path...)
		}
	}
	for key, value := range m.labels {
		if launching.MatchString(key) {
			plain[key] = value
		}
	}
	m.signature = canonical(plain)
	return m, err
}

func (m *member) paired(item map[string]any) bool {
	key, _ := item["key"].(string)
	return m.pairs[key] != ""
}

// drop removes items from a list of the template's spec.
func (m *member) drop(field string, unwanted func(map[string]any) bool) error {
	items, _, err := unstructured.NestedFieldNoCopy(m.rest, "template", "spec", field)
	list, _ := items.([]any)
	list = slices.DeleteFunc(list, func(item any) bool {
		fields, ok := item.(map[string]any)
		return ok && unwanted(fields)
	})
	if len(list) == 0 && field != "requirements" {
		unstructured.RemoveNestedField(m.rest, "template", "spec", field)
		return err
	}
	return errors.Join(err, unstructured.SetNestedSlice(m.rest, append([]any{}, list...), "template", "spec", field))
}

// canonical is the same for values that differ only in the order of lists, or in fields that are empty.
func canonical(value any) string {
	var parts []string
	switch v := value.(type) {
	case nil:
		return ""
	case map[string]any:
		for key, field := range v {
			if text := canonical(field); text != "" {
				parts = append(parts, key+": "+text)
			}
		}
	case []any:
		for _, item := range v {
			parts = append(parts, canonical(item))
		}
	default:
		// What was read from JSON can be written as JSON.
		text, _ := json.Marshal(v)
		return string(text)
	}
	if len(parts) == 0 {
		return ""
	}
	slices.Sort(parts)
	return "{" + strings.Join(parts, ", ") + "}"
}
