package gang

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
)

type uids = sets.Set[types.UID]

// attempt is a group's try at finding places. The plugin's lock guards it.
type attempt struct {
	*group
	// waiting are the pods in Permit, and released those that have passed it and may not be seen as bound yet.
	waiting, released uids
	// prepared are the released pods whose claims stand. held are those of them that wait in PreBind for a verdict.
	prepared uids
	held     map[types.UID]chan error
	deadline time.Time
	// firstFailure and lastFailure span the tries in a row that passed Permit and then fell apart.
	firstFailure, lastFailure time.Time
	// paused says why the group's pods are turned away for now.
	paused string
}

// failing reports whether the next try follows on from one that fell apart. Only a volume makes a try take long.
func (a *attempt) failing() bool { return time.Since(a.lastFailure) < maxTimeout+longRest }

// attemptOf also forgets the attempts that are over.
func (pl *Plugin) attemptOf(g *group) *attempt {
	for key, a := range pl.attempts {
		unbound := func(pod *corev1.Pod) bool { return a.released.Has(pod.UID) && pod.Spec.NodeName == "" }
		if len(a.waiting) == 0 && len(a.held) == 0 && a.paused == "" && !a.failing() && !slices.ContainsFunc(pl.members(key), unbound) {
			delete(pl.attempts, key)
		}
	}
	if pl.attempts[g.key] == nil {
		pl.attempts[g.key] = &attempt{waiting: uids{}, released: uids{}, prepared: uids{}, held: map[types.UID]chan error{}}
	}
	pl.attempts[g.key].group = g
	return pl.attempts[g.key]
}

// count returns how many of the group's pods are bound, or in one of the sets.
func (pl *Plugin) count(a *attempt, among ...uids) (count int) {
	for _, pod := range pl.members(a.key) {
		has := func(set uids) bool { return set.Has(pod.UID) }
		if pod.DeletionTimestamp == nil && (pod.Spec.NodeName != "" || slices.ContainsFunc(among, has)) {
			count++
		}
	}
	return count
}

// abandon frees the places that the group waits on, and has it try again after a pause.
func (pl *Plugin) abandon(a *attempt, reason string, pause time.Duration) {
	waiting, key := a.waiting, a.key
	reject := func(p fwk.WaitingPod) { p.Reject(Name, reason) }
	pl.eachWaiting(waiting, reject)
	a.waiting, a.paused = uids{}, reason
	time.AfterFunc(pause, func() {
		// The framework lists a pod as waiting only a moment after its Permit, so one may have been missed.
		pl.eachWaiting(waiting, reject)
		pl.mu.Lock()
		a.paused = ""
		pl.mu.Unlock()
		pending := map[string]*corev1.Pod{}
		for _, pod := range pl.members(key) {
			if pod.Spec.NodeName == "" {
				pending[string(pod.UID)] = pod
			}
		}
		pl.handle.Activate(pl.logger, pending)
	})
}
