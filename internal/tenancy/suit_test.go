package tenancy_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"bulkhead.dev/bulkhead/internal/tenancy"
)

func amounts(namesAndAmounts ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, amount := range pairs(namesAndAmounts...) {
		list[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

func requests(namesAndAmounts ...string) podOption {
	return func(p *corev1.Pod) {
		p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Resources: corev1.ResourceRequirements{Requests: amounts(namesAndAmounts...)}})
	}
}

func small(n *corev1.Node) { n.Status.Allocatable = amounts("cpu", "4", "memory", "1Gi", "pods", "3") }

func TestHasRoom(t *testing.T) {
	done := func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }
	for name, tc := range map[string]struct {
		residents []corev1.Pod
		pod       *corev1.Pod
		want      bool
	}{
		"to the brim":                       {[]corev1.Pod{*pod(requests("cpu", "2500m"))}, pod(requests("cpu", "1500m")), true},
		"just too much":                     {[]corev1.Pod{*pod(requests("cpu", "2501m"))}, pod(requests("cpu", "1500m")), false},
		"containers add up":                 {nil, pod(requests("cpu", "3"), requests("cpu", "3")), false},
		"a finished pod takes nothing":      {[]corev1.Pod{*pod(requests("cpu", "4"), done), *pod(done), *pod(done)}, pod(requests("cpu", "4")), true},
		"no slot is left":                   {[]corev1.Pod{*pod(), *pod(), *pod()}, pod(), false},
		"a resource that the node lacks":    {nil, pod(requests("nvidia.com/gpu", "1")), false},
		"overdrawn in what it does not ask": {[]corev1.Pod{*pod(requests("memory", "2Gi"))}, pod(requests("cpu", "1", "memory", "0")), true},
	} {
		same(t, name, tenancy.HasRoom(node(small), tc.residents, tc.pod), tc.want)
	}
}

func TestSuits(t *testing.T) {
	a := tolerates(team, "a")
	for name, tc := range map[string]struct {
		pod  *corev1.Pod
		node *corev1.Node
		want bool
	}{
		"a vacant node":                    {pod(a), node(small), true},
		"a spare":                          {pod(a), node(small, spare), true},
		"labels that the claim will bring": {pod(stamped(teamA), selects(team, "a")), node(small), true},
		"a label that it lacks":            {pod(a, selects("gpu", "yes")), node(small), false},
		"a label that the pod excludes":    {pod(a, requires(notIn("pool", "shared"))), node(small), false},
		"too small":                        {pod(a, requests("cpu", "5")), node(small), false},
		"another's taint":                  {pod(a), node(small, tainted("gpu", "yes")), false},
		"a taint that only discourages":    {pod(a), node(small, taintedWith("gpu", "yes", "PreferNoSchedule")), true},
		"another tenancy's":                {pod(a), node(small, claimedBy(teamB)), false},
		"a spare, for a shared pod":        {pod(), node(small, spare), false},
	} {
		same(t, name, tenancy.Suits(company.Candidate(tc.pod, apps, false), tc.node), tc.want)
	}
}
