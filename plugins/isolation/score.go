package isolation

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

// The two kinds of vacant node are close, so that a pod's own preferences can decide between them.
// A spare leads because no other scheduler can race a claim on it.
const (
	scoreSpare  = 10
	scoreVacant = 5
)

// plenty is the number of vacant nodes at which a shared pod need not spare them.
const plenty = 100

// PreScore skips scoring where it would change nothing that matters. One more scorer slows a shared pod by a tenth.
func (*Plugin) PreScore(_ context.Context, state fwk.CycleState, _ *corev1.Pod, feasible []fwk.NodeInfo) *fwk.Status {
	c := readCycle(state)
	if c == nil || c.rules.Standing == nil || c.pod.Role != tenancy.Workload || (c.tenant() && len(c.open) == 0) {
		return fwk.NewStatus(fwk.Skip)
	}
	if c.tenant() {
		return nil
	}
	vacant := 0
	for i := 0; i < len(feasible) && vacant < plenty; i++ {
		if c.scoreShared(feasible[i]) == scoreVacant {
			vacant++
		}
	}
	if vacant == 0 || vacant == plenty {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

// Score prefers nodes that the pod's tenancy already uses. For a shared pod that keeps vacant nodes vacant.
func (pl *Plugin) Score(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	c, err := pl.cycleFor(ctx, state, pod)
	if err != nil {
		return 0, fwk.AsStatus(err)
	}
	if !c.tenant() {
		return c.scoreShared(info), nil
	}
	switch n := c.node(info.Node()); {
	case !c.vacant(n):
		return fwk.MaxScore, nil
	case pl.ledger.failedLately(n.Object.Name):
		return 0, nil
	case n.State == v1alpha1.NodeSpare:
		return scoreSpare, nil
	default:
		return scoreVacant, nil
	}
}

// scoreShared is a rough test for a vacant node, because every shared pod pays for it on hundreds of nodes.
func (c *cycle) scoreShared(info fwk.NodeInfo) int64 {
	for _, p := range info.GetPods() {
		if pod := p.GetPod(); tenancy.DaemonSetOwner(pod) == nil && !tenancy.Mirror(pod) {
			return fwk.MaxScore
		}
	}
	if !c.rules.Standing.Selector.Matches(labels.Set(info.Node().Labels)) {
		return fwk.MaxScore
	}
	return scoreVacant
}

// ScoreExtensions implements fwk.ScorePlugin.
func (*Plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }
