package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

var errExpiring = errors.New("its claim is about to be released")

// gate checks every binding. Even our own scheduler's can be outdated, if it stalled after it chose the node.
func gate(ctx context.Context, q inquiry) (verdict, error) {
	binding := &corev1.Binding{}
	if err := json.Unmarshal(q.Object.Raw, binding); err != nil {
		return verdict{}, fmt.Errorf("reading the binding: %w", err)
	}
	pod, key := &corev1.Pod{}, client.ObjectKey{Namespace: q.Namespace, Name: binding.Name}
	err := q.view.Get(ctx, key, pod)
	// Without a UID the cached pod could be an earlier one of the same name.
	if apierrors.IsNotFound(err) || (err == nil && pod.UID != binding.UID) {
		pod = &corev1.Pod{}
		err = q.view.Live().Get(ctx, key, pod)
	}
	if apierrors.IsNotFound(err) {
		// Otherwise a pod created a moment later would be bound unchecked.
		pod.Namespace, pod.Name = key.Namespace, key.Name
		return verdict{pod: pod, refusal: fmt.Errorf("pod %s does not exist", key)}, nil
	} else if err != nil {
		return verdict{}, err
	}
	daemon, err := q.view.IsDaemon(ctx, pod, nil)
	if err != nil {
		return verdict{}, err
	}
	candidate := q.policy.Declared.Candidate(pod, q.namespace, daemon)
	v := verdict{pod: pod, refusal: forgedBinding(binding, candidate)}
	if v.refusal == nil {
		v.refusal, err = q.place(ctx, candidate, binding.Target.Name)
	}
	return v, err
}

// forgedBinding matters because the API server copies a binding's annotations to its pod.
func forgedBinding(binding *corev1.Binding, p tenancy.Pod) error {
	if text, ok := binding.Annotations[v1alpha1.TenancyAnnotation]; ok && text != p.Tenancy.Text() {
		return fmt.Errorf("the binding's annotation %s contradicts the pod's tenancy, which is %s", v1alpha1.TenancyAnnotation, p.Tenancy)
	}
	if metav1.HasAnnotation(binding.ObjectMeta, corev1.MirrorPodAnnotationKey) {
		return fmt.Errorf("a binding cannot carry the annotation %s", corev1.MirrorPodAnnotationKey)
	}
	return nil
}

// place returns why the pod may not run on the node, if it may not.
func (q inquiry) place(ctx context.Context, p tenancy.Pod, nodeName string) (refusal, err error) {
	if p.Role == tenancy.Agent {
		return nil, nil
	}
	node, err := q.node(ctx, nodeName)
	if err != nil {
		return nil, err
	}
	rules := q.policy.Declared
	cause := rules.Fit(p, rules.Node(node))
	if cause == nil && p.Role == tenancy.Workload && q.expiring(node, p.Object) {
		cause = errExpiring
	}
	if cause == nil || (q.policy.Exempt(q.namespace) && !rules.Repelled(p.Object, node)) {
		return nil, nil
	}
	return fmt.Errorf("the pod may not run on node %s: %w", nodeName, cause), nil
}

// expiring reports whether the node's release could overtake a binding that passes now. Our scheduler then renews
// the claim, and tries again.
func (q inquiry) expiring(node *corev1.Node, pod *corev1.Pod) bool {
	if node.Labels[v1alpha1.StateLabel] != string(v1alpha1.NodeClaimed) {
		return false
	}
	due, ends := q.policy.Enforced.ReleaseAt(tenancy.Edit(node).Record, q.orphanAfter)
	// Only our scheduler's nomination is sure to have come long before the release that it delays.
	if pod.Spec.SchedulerName == v1alpha1.SchedulerName && pod.Status.NominatedNodeName == node.Name {
		due = due.Add(tenancy.NominationGrace)
	}
	return ends && time.Until(due) < freshness
}

// node reads a standing node from the API server, since its claim may be only milliseconds old. That it has pods in
// the cache proves nothing: the cache may be behind. A node that does not exist counts as shared.
func (q inquiry) node(ctx context.Context, name string) (*corev1.Node, error) {
	node, key := &corev1.Node{}, client.ObjectKey{Name: name}
	err := q.view.Get(ctx, key, node)
	if live := q.view.Live(); live != q.view {
		if n := q.policy.Enforced.Node(node); apierrors.IsNotFound(err) || n.State == v1alpha1.NodeClaimed || q.policy.Enforced.Claimable(n) {
			node = &corev1.Node{}
			err = live.Get(ctx, key, node)
		}
	}
	return node, client.IgnoreNotFound(err)
}
