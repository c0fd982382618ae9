// Package gang is the kube-scheduler plugin that makes a PodGroup's claims all or nothing. Claims are written in
// PreBind, so holding the pods in Permit keeps every node untainted. Holding them again after that keeps them all
// unbound if one claim backs out.
package gang

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"bulkhead.dev/bulkhead/plugins/isolation"
)

// Name is the plugin's name in a scheduler profile.
const Name = "BulkheadGang"

const (
	stateKey fwk.StateKey = Name

	// rest keeps a group that has timed out Unschedulable for long enough that Karpenter sees it.
	rest = 10 * time.Second
	// longRest outlasts the default --orphan-after, so that a group whose tries keep failing loses its claims.
	longRest = 45 * time.Second
	// yield gives an older group time to take the places that a younger one has just given up.
	yield = 5 * time.Second

	reasonTimedOut = "the pod's group found too few places within its timeout"
	reasonYielded  = "the pod's group gave way to an older one"
	reasonFailing  = "the pod's group could not get all its claims and volumes within its timeout"
	reasonBroken   = "another pod of the group lost its place"
)

// Plugin holds a group's pods until enough have a place.
type Plugin struct {
	handle fwk.Handle
	logger klog.Logger
	pods   cache.Indexer
	groups *utilcache.Expiring

	mu       sync.Mutex
	attempts map[string]*attempt
}

var (
	_ fwk.PreFilterPlugin   = &Plugin{}
	_ fwk.PostFilterPlugin  = &Plugin{}
	_ fwk.ReservePlugin     = &Plugin{}
	_ fwk.PermitPlugin      = &Plugin{}
	_ fwk.PreBindPlugin     = &Plugin{}
	_ fwk.EnqueueExtensions = &Plugin{}
)

// New implements the framework's PluginFactory.
func New(ctx context.Context, _ runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	pods := handle.SharedInformerFactory().Core().V1().Pods().Informer()
	pl := &Plugin{handle: handle, logger: klog.FromContext(ctx), pods: pods.GetIndexer(), groups: utilcache.NewExpiring(), attempts: map[string]*attempt{}}
	if _, indexed := pl.pods.GetIndexers()[byGroup]; indexed {
		return pl, nil
	}
	return pl, pods.AddIndexers(cache.Indexers{byGroup: groupKeys})
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// EventsToRegister implements fwk.EnqueueExtensions. A timer ends each pause, and these are in case it is missed.
func (*Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add}},
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete}},
	}, nil
}

// PreFilter turns a pod away while its group pauses.
func (pl *Plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	g, err := pl.groupOf(ctx, pod)
	if err != nil {
		return nil, fwk.AsStatus(err)
	} else if g == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if a := pl.attempts[g.key]; a != nil && a.paused != "" {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, a.paused)
	}
	state.Write(stateKey, g)
	return nil, nil
}

// PreFilterExtensions implements fwk.PreFilterPlugin.
func (*Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// PostFilter breaks a deadlock: when a pod finds no place, younger groups that hold one it could use give way.
// Its own group keeps waiting, since Karpenter may launch what it lacks.
func (pl *Plugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	// Our PreFilter has not run if an earlier one turned the pod away.
	if g, err := pl.groupOf(ctx, pod); g != nil && err == nil {
		pl.makeWay(state, g)
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

func (pl *Plugin) makeWay(state fwk.CycleState, g *group) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if a := pl.attempts[g.key]; a != nil && a.paused != "" {
		return
	}
	for _, other := range pl.attempts {
		inTheWay := false
		if g.outranks(other.group) {
			pl.eachWaiting(other.waiting, func(p fwk.WaitingPod) { inTheWay = inTheWay || isolation.Contends(state, p.GetPod().Spec.NodeName) })
		}
		if inTheWay {
			pl.abandon(other, reasonYielded, yield)
		}
	}
}

// Reserve implements fwk.ReservePlugin.
func (*Plugin) Reserve(context.Context, fwk.CycleState, *corev1.Pod, string) *fwk.Status { return nil }

// Unreserve ends the attempt of a group that has lost a waiting pod.
func (pl *Plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) {
	g := readGroup(state)
	if g == nil {
		return
	}
	pl.mu.Lock()
	defer pl.mu.Unlock()
	switch a := pl.attempts[g.key]; {
	case a == nil:
	case a.released.Has(pod.UID) && !a.waiting.Has(pod.UID):
		a.released.Delete(pod.UID)
		a.prepared.Delete(pod.UID)
		delete(a.held, pod.UID)
		pl.review(a)
	case !a.waiting.Has(pod.UID):
	case time.Now().Before(a.deadline):
		pl.abandon(a, reasonBroken, time.Second)
	default:
		pl.abandon(a, reasonTimedOut, rest)
	}
}

// Permit lets the whole group go once minMember of its pods have a place.
func (pl *Plugin) Permit(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) (*fwk.Status, time.Duration) {
	g := readGroup(state)
	if g == nil {
		return nil, 0
	}
	pl.mu.Lock()
	defer pl.mu.Unlock()
	a := pl.attemptOf(g)
	if a.paused != "" {
		return fwk.NewStatus(fwk.Unschedulable, a.paused), 0
	}
	if len(a.waiting) == 0 {
		a.deadline = time.Now().Add(g.timeout)
	}
	a.waiting.Insert(pod.UID)
	if placed := pl.count(a, a.waiting, a.released); placed < g.minMember {
		return fwk.NewStatus(fwk.Wait, fmt.Sprintf("%d of the group's %d pods have a place", placed, g.minMember)), max(time.Until(a.deadline), time.Millisecond)
	}
	pl.eachWaiting(a.waiting, func(p fwk.WaitingPod) { p.Allow(Name) })
	a.released, a.waiting = a.released.Union(a.waiting), uids{}
	return nil, 0
}

func (pl *Plugin) eachWaiting(pods uids, do func(fwk.WaitingPod)) {
	for uid := range pods {
		if p := pl.handle.GetWaitingPod(uid); p != nil {
			do(p)
		}
	}
}
