package nodepool

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"bulkhead.dev/bulkhead/api/v1alpha1"
)

// Twin returns the source's twin. Karpenter replaces every node of a pool whose template changes, so the result
// must be the same in every release. It copies no metadata: tools such as kOps prune by label.
func Twin(source *Pool, limits corev1.ResourceList) (*unstructured.Unstructured, error) {
	spec, _, err := unstructured.NestedMap(source.Object, "spec")
	if err != nil {
		return nil, err
	}
	twin := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	twin.SetGroupVersionKind(Kind)
	twin.SetName(source.GetName() + v1alpha1.TwinSuffix)
	twin.SetLabels(map[string]string{v1alpha1.DerivedFromLabel: source.GetName()})
	return twin, errors.Join(
		appendToTemplate(twin, "taints", map[string]any{"key": v1alpha1.GuardTaint, "effect": string(corev1.TaintEffectNoSchedule)}),
		appendToTemplate(twin, "requirements", map[string]any{"key": v1alpha1.TenancyLabel, "operator": string(corev1.NodeSelectorOpExists)}),
		setLimits(twin, limits),
	)
}

// Follow returns the stored pool with the wanted one's spec. Metadata that others added stays.
func Follow(stored *Pool, wanted *unstructured.Unstructured) *unstructured.Unstructured {
	next := stored.DeepCopy()
	next.Object["spec"] = wanted.Object["spec"]
	if _, ok := next.GetAnnotations()[v1alpha1.RetiringAnnotation]; ok {
		unstructured.RemoveNestedField(next.Object, "metadata", "annotations", v1alpha1.RetiringAnnotation)
	}
	return next
}

// Retire returns the pool closed to new nodes. Its nodes stay, and do not drift.
func Retire(stored *Pool, now time.Time) (*unstructured.Unstructured, error) {
	next := stored.DeepCopy()
	return next, errors.Join(
		unstructured.SetNestedField(next.Object, "0", "spec", "limits", string(corev1.ResourceCPU)),
		unstructured.SetNestedField(next.Object, now.UTC().Format(time.RFC3339), "metadata", "annotations", v1alpha1.RetiringAnnotation),
	)
}

func appendToTemplate(pool *unstructured.Unstructured, field string, item map[string]any) error {
	items, _, err := unstructured.NestedSlice(pool.Object, "spec", "template", "spec", field)
	if err != nil {
		return err
	}
	return unstructured.SetNestedSlice(pool.Object, append(items, item), "spec", "template", "spec", field)
}

func setLimits(pool *unstructured.Unstructured, limits corev1.ResourceList) error {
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
