package nodepool

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"bulkhead.dev/bulkhead/api/v1alpha1"
)

// VariantName returns one of the names for a source's variants with these labels. The hash starts with a count that
// falls as the labels grow. Karpenter tries later names first, so a pod that wants only a role gets no GPU.
func VariantName(source string, expected map[string]v1alpha1.LabelValue, slot int) string {
	text := fmt.Appendf(nil, "%d\n", slot)
	for _, key := range slices.Sorted(maps.Keys(expected)) {
		text = fmt.Appendf(text, "%s=%s\n", key, expected[key])
	}
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%s%s-%02x%x", v1alpha1.VariantPrefix, source, 0xff-min(len(expected), 0xff), sum[:4])
}

// Variant returns a pool that is the source narrowed to the expectation's requirements, with its labels.
// As with Twin, the template must be the same in every release.
func Variant(source *Pool, name string, e v1alpha1.Expectation) (*Pool, error) {
	variant, err := derive(source, name)
	if err != nil {
		return nil, err
	}
	added := labels.Set{}
	for key, value := range e.Labels {
		added[key] = string(value)
	}
	record, recordErr := json.Marshal(e)
	variant.SetAnnotations(map[string]string{v1alpha1.VariantAnnotation: string(record)})
	errs := []error{
		recordErr,
		// Template labels, because Karpenter drops a requirement's empty value and then finds the node drifted.
		unstructured.SetNestedStringMap(variant.Object, labels.Merge(source.Spec.Template.Metadata.Labels, added), "spec", "template", "metadata", "labels"),
		// A bootstrap script reads this before the node exists.
		unstructured.SetNestedField(variant.Object, KubeletLabels(added), "spec", "template", "metadata", "annotations", v1alpha1.KubeletLabelsAnnotation),
	}
	if len(e.Requirements) > 0 {
		errs = append(errs, dropMinValues(variant))
	}
	for _, r := range e.Requirements {
		values := make([]any, len(r.Values))
		for i, value := range r.Values {
			values[i] = string(value)
		}
		errs = append(errs, Append(variant, "requirements", map[string]any{"key": string(r.Key), "operator": string(r.Operator), "values": values}))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return Read(variant)
}

// dropMinValues is for a narrowed pool: Karpenter passes over one that has too few instance types left.
func dropMinValues(pool *unstructured.Unstructured) error {
	found, _, err := unstructured.NestedFieldNoCopy(pool.Object, "spec", "template", "spec", "requirements")
	requirements, _ := found.([]any)
	for _, r := range requirements {
		if fields, ok := r.(map[string]any); ok {
			delete(fields, "minValues")
		}
	}
	return err
}

// Expectation returns what a variant, or a variant's twin, adds to its source.
func (p *Pool) Expectation() (e v1alpha1.Expectation, ok bool) {
	if _, derived := p.Source(); !derived || json.Unmarshal([]byte(p.GetAnnotations()[v1alpha1.VariantAnnotation]), &e) != nil {
		return v1alpha1.Expectation{}, false
	}
	return e, true
}

// Tripped returns why the breaker stopped the pool, or nothing.
func (p *Pool) Tripped() string { return p.GetAnnotations()[v1alpha1.TrippedAnnotation] }

// Stop gives a pool a zero limit. Its nodes stay, and do not drift.
func Stop(pool *unstructured.Unstructured) error {
	return unstructured.SetNestedField(pool.Object, "0", "spec", "limits", string(corev1.ResourceCPU))
}

// KubeletLabels returns, as JSON, the labels that a kubelet accepts in --node-labels.
func KubeletLabels(all map[string]string) string {
	settable := map[string]string{}
	for key, value := range all {
		domain, _, qualified := strings.Cut(key, "/")
		restricted := qualified && (strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io"))
		if !restricted || kubeletapis.IsKubeletLabel(key) {
			settable[key] = value
		}
	}
	// A map of strings always marshals.
	text, _ := json.Marshal(settable)
	return string(text)
}
