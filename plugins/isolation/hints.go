package isolation

import (
	"context"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// EventsToRegister names the events after which a pod that we turned away may fit. PreFilter's narrowing counts
// as turning away, so these hints also stand in for those of the wrapped plugins, which see only real labels.
func (pl *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	nodeEvents := fwk.Add | fwk.Delete | fwk.UpdateNodeLabel | fwk.UpdateNodeTaint
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: nodeEvents}, QueueingHintFn: pl.isSchedulableAfterNodeChange},
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete}, QueueingHintFn: pl.isSchedulableAfterPodDeletion},
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.UpdatePodToleration}},
	}, nil
}

func (pl *Plugin) isSchedulableAfterNodeChange(_ klog.Logger, pod *corev1.Pod, oldObj, newObj any) (fwk.QueueingHint, error) {
	before, after, err := schedutil.As[*corev1.Node](oldObj, newObj)
	if err != nil {
		return fwk.Queue, err
	}
	return pl.hint(pod, after, isClaimed(before) && !isClaimed(after))
}

// isSchedulableAfterPodDeletion also hears of failed bindings and of dropped nominations.
func (pl *Plugin) isSchedulableAfterPodDeletion(_ klog.Logger, pod *corev1.Pod, oldObj, newObj any) (fwk.QueueingHint, error) {
	gone, _, err := schedutil.As[*corev1.Pod](oldObj, newObj)
	if err != nil || gone == nil || gone.Spec.NodeName == "" {
		return fwk.Queue, err
	}
	return pl.hint(pod, pl.cachedNode(gone.Spec.NodeName), pl.ledger.failedLately(gone.Spec.NodeName))
}

// hint queues a pod that fits or could claim the node, or that a cap may have held back until a claim ended.
func (pl *Plugin) hint(pod *corev1.Pod, node *corev1.Node, claimEnded bool) (fwk.QueueingHint, error) {
	rules, err := pl.rules()
	if err != nil {
		return fwk.Queue, err
	}
	ns, err := pl.namespaces.Get(pod.Namespace)
	if err != nil {
		return fwk.Queue, err
	}
	p := rules.Candidate(pod, ns, pl.isDaemon(pod, nil))
	tenant := p.ID != "" && p.Refused == nil && p.Role == tenancy.Workload
	if tenant && claimEnded {
		return fwk.Queue, nil
	}
	if node != nil {
		if n := rules.Node(node); rules.Fit(p, n) == nil || (tenant && rules.Claimable(n) && !pl.occupied(node)) {
			return fwk.Queue, nil
		}
	}
	return fwk.QueueSkip, nil
}

func isClaimed(node *corev1.Node) bool {
	return node != nil && node.Labels[v1alpha1.StateLabel] == string(v1alpha1.NodeClaimed)
}

// wakeOn retries all waiting pods after the rare changes for which the queue has no event.
// The first argument of matters is nil for an object that was added, the second for one that was deleted.
func (c *cluster) wakeOn(ctx context.Context, informer cache.SharedIndexInformer, matters func(before, after any) bool) error {
	wake := func(before, after any) {
		if !matters(before, after) {
			return
		}
		waiting := map[string]*corev1.Pod{}
		for _, pod := range c.podsAt(placeWaiting) {
			if c.profiles.Has(pod.Spec.SchedulerName) {
				waiting[string(pod.UID)] = pod
			}
		}
		c.handle.Activate(klog.FromContext(ctx), waiting)
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) {
			if !initial {
				wake(nil, obj)
			}
		},
		UpdateFunc: wake,
		DeleteFunc: func(obj any) { wake(obj, nil) },
	})
	return err
}

func policyChanged(oldObj, newObj any) bool {
	before, after, _ := schedutil.As[*v1alpha1.IsolationPolicy](oldObj, newObj)
	return before == nil || after == nil || tenancy.Revision(before) != tenancy.Revision(after)
}

func namespaceRelabelled(oldObj, newObj any) bool {
	before, after, _ := schedutil.As[*corev1.Namespace](oldObj, newObj)
	return before != nil && after != nil && !maps.Equal(before.Labels, after.Labels)
}

// daemonSetAdded matters because a DaemonSet's pods count as workloads until it is in the cache.
func daemonSetAdded(oldObj, newObj any) bool {
	before, after, _ := schedutil.As[*appsv1.DaemonSet](oldObj, newObj)
	return before == nil && after != nil
}

// nominationDropped reports whether another scheduler has given up a node that it had chosen.
func (c *cluster) nominationDropped(oldObj, newObj any) bool {
	before, after, _ := schedutil.As[*corev1.Pod](oldObj, newObj)
	if before == nil || before.Spec.NodeName != "" || before.Status.NominatedNodeName == "" || c.profiles.Has(before.Spec.SchedulerName) {
		return false
	}
	node := before.Status.NominatedNodeName
	return after == nil || (after.Status.NominatedNodeName != node && after.Spec.NodeName != node)
}
