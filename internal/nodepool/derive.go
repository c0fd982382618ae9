package nodepool

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"bulkhead.dev/bulkhead/api/v1alpha1"
)

// Twin returns the twin of a source or of a variant. Karpenter replaces every node of a pool whose template
// changes, so the result must be the same in every release.
func Twin(source *Pool, limits corev1.ResourceList) (*unstructured.Unstructured, error) {
	twin, err := derive(source, source.GetName()+v1alpha1.TwinSuffix)
	if err != nil {
		return nil, err
	}
	if _, variant := source.Expectation(); variant {
		twin.SetLabels(source.GetLabels())
		twin.SetAnnotations(source.GetAnnotations())
	}
	return twin, errors.Join(
		Append(twin, "taints", map[string]any{"key": v1alpha1.GuardTaint, "effect": string(corev1.TaintEffectNoSchedule)}),
		Append(twin, "requirements", map[string]any{"key": v1alpha1.TenancyLabel, "operator": string(corev1.NodeSelectorOpExists)}),
		SetLimits(twin, limits),
	)
}

// derive copies no metadata: tools such as kOps prune by label.
func derive(source *Pool, name string) (*unstructured.Unstructured, error) {
	spec, _, err := unstructured.NestedMap(source.Object, "spec")
	pool := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	pool.SetGroupVersionKind(Kind)
	pool.SetName(name)
	pool.SetLabels(map[string]string{v1alpha1.DerivedFromLabel: source.GetName()})
	return pool, err
}

// Follow returns the stored pool with the wanted one's spec. Metadata that others added stays.
func Follow(stored *Pool, wanted *unstructured.Unstructured) *unstructured.Unstructured {
	next := stored.DeepCopy()
	next.Object["spec"] = wanted.Object["spec"]
	if annotations := labels.Merge(next.GetAnnotations(), wanted.GetAnnotations()); len(annotations) > 0 {
		delete(annotations, v1alpha1.RetiringAnnotation)
		next.SetAnnotations(annotations)
	}
	return next
}

// Retire returns the pool closed to new nodes. Its nodes stay, and do not drift.
func Retire(stored *Pool, now time.Time) (*unstructured.Unstructured, error) {
	next := stored.DeepCopy()
	return next, errors.Join(
		Stop(next),
		unstructured.SetNestedField(next.Object, now.UTC().Format(time.RFC3339), "metadata", "annotations", v1alpha1.RetiringAnnotation),
	)
}

// Append adds an item to a list in the template's spec.
func Append(pool *unstructured.Unstructured, field string, item map[string]any) error {
	items, _, err := unstructured.NestedSlice(pool.Object, "spec", "template", "spec", field)
	if err != nil {
		return err
	}
	return unstructured.SetNestedSlice(pool.Object, append(items, item), "spec", "template", "spec", field)
}

// SetLimits replaces a pool's limits.
func SetLimits(pool *unstructured.Unstructured, limits corev1.ResourceList) error {
	if len(limits) == 0 {
		unstructured.RemoveNestedField(pool.Object, "spec", "limits")
		return nil
	}
	text := make(map[string]string, len(limits))
	for name, quantity := range limits {
		text[string(name)] = quantity.String()
	}
	return unstructured.SetNestedStringMap(pool.Object, text, "spec", "limits")
}
