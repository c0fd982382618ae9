// Package repair finds pods on nodes of another tenancy, evicts those that got past a claim, and reports the rest.
package repair

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// misfit is a pod that may not run where it does.
type misfit struct {
	pod   *corev1.Pod
	cause error
	evict bool
}

// scene is one node with its pods.
type scene struct {
	policy    *cluster.Policy
	node      tenancy.Node
	residents []tenancy.Pod
}

func observe(ctx context.Context, view *cluster.View, policy *cluster.Policy, node *corev1.Node) (scene, error) {
	residents, err := view.Residents(ctx, policy.Declared, node)
	return scene{policy, policy.Declared.Node(node), residents}, err
}

func (s scene) misfits() []misfit {
	var found []misfit
	for _, p := range s.residents {
		// A spare that a shared pod has reached is simply no longer a spare.
		if s.node.State == v1alpha1.NodeSpare && p.ID == "" && p.Refused == nil {
			continue
		}
		if err := s.policy.Declared.Fit(p, s.node); err != nil {
			found = append(found, misfit{pod: p.Object, cause: err, evict: s.evicts(p)})
		}
	}
	return found
}

// evicts holds the promise that no change of policy evicts a workload pod.
func (s scene) evicts(p tenancy.Pod) bool {
	rules := s.policy.Declared
	switch {
	case !s.policy.Enforcing || p.Object.DeletionTimestamp != nil || (p.Role == tenancy.Daemon && tenancy.Mirror(p.Object)):
		// Evicting a mirror pod would not stop its static pod.
		return false
	case s.policy.Exempt(p.Namespace) && !rules.Repelled(p.Object, s.node.Object):
		return false
	case p.Recorded:
		return !s.restorable(p) && (p.Role == tenancy.Daemon || s.raced(p.Object))
	case !s.ours():
		return false
	case p.Role == tenancy.Daemon:
		return true
	}
	t, known := rules.Tenancy(s.node)
	return known && !p.Names(t) && s.raced(p.Object)
}

// restorable reports whether the node has only lost its id label, which the claims controller will put back.
func (s scene) restorable(p tenancy.Pod) bool {
	if _, labelled := s.node.Object.Labels[v1alpha1.TenancyLabel]; labelled {
		return false
	}
	if t, err := tenancy.Parse(tenancy.Edit(s.node.Object).Record.Tenancy); err == nil && s.node.State != "" && t.ID() == p.ID {
		return true
	}
	_, ok := s.policy.Declared.Restorable(s.node, s.residents)
	return ok
}

// ours reports whether Bulkhead isolated the node, and the scheduler can no longer back out of it.
func (s scene) ours() bool {
	if s.node.State != v1alpha1.NodeClaimed {
		return s.node.State == v1alpha1.NodeProvisioned
	}
	return tenancy.Edit(s.node.Object).Record.PendingSince.IsZero() ||
		slices.ContainsFunc(s.residents, func(p tenancy.Pod) bool { return p.Role == tenancy.Workload && p.ID == s.node.ID })
}

// raced reports whether the pod came under the policy as it is now. An earlier one may have let it in.
func (s scene) raced(pod *corev1.Pod) bool {
	policy := s.policy.Object
	return tenancy.Edit(s.node.Object).Record.Policy == s.policy.Declared.Revision ||
		(policy.Status.ObservedGeneration == policy.Generation && boundAt(pod).After(policy.Status.ObservedAt.Time))
}

func boundAt(pod *corev1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionTrue && !c.LastTransitionTime.IsZero() {
			return c.LastTransitionTime.Time
		}
	}
	return pod.CreationTimestamp.Time
}
