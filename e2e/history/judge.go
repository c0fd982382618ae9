package history

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// Wants is the annotation in which a test says what tenancy it means a pod to have, as key=value,key=value.
	// The judge passes over pods without it.
	Wants = "e2e.example.com/wants"

	idLabel    = "node-restriction.kubernetes.io/bulkhead-tenancy"
	stateLabel = "node-restriction.kubernetes.io/bulkhead-state"
)

// ID returns the id of a tenancy that is written as in Wants.
func ID(pairs string) string {
	if pairs == "" {
		return ""
	}
	lines := strings.Split(pairs, ",")
	slices.SortFunc(lines, func(a, b string) int { return strings.Compare(strings.Split(a, "=")[0], strings.Split(b, "=")[0]) })
	return fmt.Sprintf("t%x", sha256.Sum256([]byte(strings.Join(lines, "\n")+"\n")))[:33]
}

// Breach is a binding that broke the rule.
type Breach struct {
	At        time.Time
	Pod, Node string
	Cause     string
}

func (b Breach) String() string { return fmt.Sprintf("pod %s on node %s: %s", b.Pod, b.Node, b.Cause) }

// Verdict is what a history shows.
type Verdict struct {
	Breaches []Breach
	// Bindings counts the judged pods that were bound, and Claims the claims that a pod then used.
	Bindings, Claims int
	// Overtaken counts strangers bound while a claim was settling. They are breaches only if a tenant follows.
	Overtaken int
}

type nodeState struct {
	id       string
	settling bool
	// A pod that is bound to a node which is gone never runs.
	gone bool
	pods map[types.UID]string
}

// Judge replays the changes.
func Judge(changes []Change) Verdict {
	var v Verdict
	nodes, bound := map[string]*nodeState{}, map[types.UID]bool{}
	state := func(name string) *nodeState {
		if nodes[name] == nil {
			nodes[name] = &nodeState{pods: map[types.UID]string{}}
		}
		return nodes[name]
	}
	for _, c := range changes {
		if c.Node != nil {
			if n, id := state(c.Node.Name), c.Node.Labels[idLabel]; c.Deleted {
				*n = nodeState{gone: true, pods: map[types.UID]string{}}
			} else if n.gone = false; id != n.id {
				n.id, n.settling = id, c.Node.Labels[stateLabel] == "claimed"
			}
			continue
		}
		wants, judged := c.Pod.Annotations[Wants]
		if !judged || c.Pod.Spec.NodeName == "" {
			continue
		}
		n := state(c.Pod.Spec.NodeName)
		first := !bound[c.Pod.UID]
		if bound[c.Pod.UID] = true; first && !n.gone {
			if cause := v.bind(n, ID(wants)); cause != "" {
				v.Breaches = append(v.Breaches, Breach{c.Seen, c.Pod.Name, c.Pod.Spec.NodeName, cause})
			}
			n.pods[c.Pod.UID] = ID(wants)
		}
		if c.Deleted || c.Pod.Status.Phase == corev1.PodSucceeded || c.Pod.Status.Phase == corev1.PodFailed {
			delete(n.pods, c.Pod.UID)
		}
	}
	return v
}

func (v *Verdict) bind(n *nodeState, id string) (breach string) {
	v.Bindings++
	switch {
	case id == n.id && n.settling:
		n.settling = false
		v.Claims++
	case id == "" && n.settling:
		v.Overtaken++
	case id != n.id:
		return fmt.Sprintf("the pod's tenancy is %q and the node's %q", id, n.id)
	}
	for _, other := range n.pods {
		if other != id {
			return fmt.Sprintf("the pod's tenancy is %q and a neighbour's %q", id, other)
		}
	}
	return ""
}
