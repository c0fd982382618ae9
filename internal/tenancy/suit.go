package tenancy

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// What follows is the part of Kubernetes' own filters that can be told from a pod and a node alone.
// It only guides choices. A scheduler has the last word.

// Tolerant reports whether the pod has a toleration that could match one of our taints.
func Tolerant(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, coversNoSchedule)
}

// Accepts returns a test of whether the pod's selectors and tolerations allow a node.
func Accepts(pod *corev1.Pod) func(*corev1.Node) bool {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	hard := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	return func(node *corev1.Node) bool {
		_, repelled := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, hard, true)
		match, err := affinity.Match(node)
		return !repelled && match && err == nil
	}
}

// HasRoom reports whether the pod's requests fit on the node, beside those of its residents.
func HasRoom(node *corev1.Node, residents []corev1.Pod, pod *corev1.Pod) bool {
	needed, count := resource.PodRequests(pod, resource.PodResourcesOptions{}), int64(1)
	for name, amount := range needed {
		if amount.IsZero() {
			delete(needed, name)
		}
	}
	for i := range residents {
		if Finished(&residents[i]) {
			continue
		}
		count++
		for name, amount := range resource.PodRequests(&residents[i], resource.PodResourcesOptions{}) {
			if sum, ok := needed[name]; ok {
				sum.Add(amount)
				needed[name] = sum
			}
		}
	}
	for name, sum := range needed {
		if sum.Cmp(node.Status.Allocatable[name]) > 0 {
			return false
		}
	}
	return count <= node.Status.Allocatable.Pods().Value()
}

// Suits reports whether the pod could run on the node, were that empty and isolated for the pod's tenancy.
func Suits(pod Pod, node *corev1.Node) bool {
	if pod.ID != "" {
		node = Preview(node, pod.Tenancy)
	}
	return Accepts(pod.Object)(node) && HasRoom(node, nil, pod.Object)
}
