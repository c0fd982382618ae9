package gang

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// PreBindPreFlight implements fwk.PreBindPlugin.
func (*Plugin) PreBindPreFlight(_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if readGroup(state) == nil {
		return &fwk.PreBindPreFlightResult{}, fwk.NewStatus(fwk.Skip)
	}
	return &fwk.PreBindPreFlightResult{}, nil
}

// PreBind runs after the pod's claim has settled, and waits until those of enough others have too.
func (pl *Plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) *fwk.Status {
	g := readGroup(state)
	if g == nil {
		return nil
	}
	verdict := make(chan error, 1)
	pl.mu.Lock()
	a := pl.attemptOf(g)
	a.prepared.Insert(pod.UID)
	a.held[pod.UID] = verdict
	pl.review(a)
	pl.mu.Unlock()
	// Every released pod either comes here or is unreserved, and both review the attempt, so this wait ends.
	select {
	case err := <-verdict:
		return fwk.AsStatus(err)
	case <-ctx.Done():
		return fwk.AsStatus(context.Cause(ctx))
	}
}

// review lets the held pods be bound once enough are prepared, and sends them back once too few are left for that.
func (pl *Plugin) review(a *attempt) {
	var verdict error
	switch {
	case pl.count(a, a.prepared) >= a.minMember:
		a.lastFailure = time.Time{}
	case pl.count(a, a.released) < a.minMember:
		verdict = errors.New(reasonBroken)
		pl.noteFailure(a)
	default:
		return
	}
	for uid, held := range a.held {
		if verdict != nil {
			// They must not count toward the next try while they are on their way out.
			a.released.Delete(uid)
			a.prepared.Delete(uid)
		}
		held <- verdict
	}
	clear(a.held)
}

// noteFailure holds failing tries to the group's timeout. Each renews the claims, and none looks Unschedulable.
func (pl *Plugin) noteFailure(a *attempt) {
	if a.paused != "" {
		return
	}
	if !a.failing() {
		a.firstFailure = time.Now()
	}
	if a.lastFailure = time.Now(); time.Since(a.firstFailure) > a.timeout {
		a.lastFailure = time.Time{}
		pl.abandon(a, reasonFailing, longRest)
	}
}
