package admission

import (
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
	"bulkhead.dev/bulkhead/internal/forecast"
	"bulkhead.dev/bulkhead/internal/steer"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// exclude tells Karpenter, in terms that it knows, what a pod's selectors on expected labels mean.
func exclude(ctx context.Context, view *cluster.View, request *admissionv1.AdmissionRequest) (verdict, error) {
	pod, _, err := readPods(request)
	// These launch no node, and their real labels are a better guide than a forecast.
	if err != nil || pod.Spec.NodeName != "" || tenancy.DaemonSetOwner(pod) != nil {
		return verdict{}, err
	}
	var policies v1alpha1.LabelPolicyList
	if err := view.List(ctx, &policies); err != nil {
		return verdict{}, err
	}
	var variants []v1alpha1.VariantStatus
	var names []string
	for _, policy := range policies.Items {
		variants = append(variants, policy.Status.Variants...)
	}
	slices.SortFunc(variants, func(a, b v1alpha1.VariantStatus) int { return strings.Compare(a.Name, b.Name) })
	for _, v := range variants {
		names = append(names, v.Name)
	}
	v := verdict{pod: pod}
	v.patch, err = patchOf(pod, func() {
		steer.WidenPools(&pod.Spec, names)
		forecast.Exclude(&pod.Spec, variants)
	})
	return v, err
}
