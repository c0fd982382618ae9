package isolation

import (
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

const stateKey fwk.StateKey = Name

// cycle is what one attempt to schedule a pod knows.
type cycle struct {
	cluster  *cluster
	snapshot fwk.NodeInfoLister
	rules    *tenancy.Rules
	pod      tenancy.Pod
	// held maps each node that is claimed in memory to its tenancy's id.
	held      map[string]string
	nominated func() sets.Set[string]
	// barred says why the pod may claim no node, however many are vacant.
	barred error

	// probing is set while PreFilter tries the tenancy's own nodes.
	probing bool
	// own are the tenancy's nodes, and open the vacant ones that Filter may pass.
	own  []fwk.NodeInfo
	open sets.Set[string]
	// waiting says why no vacant node is open.
	waiting error
	// standing is set if the chosen node is, or is about to be, claimed for the pod.
	standing bool
	// holding is the claim that PreBind must see through, if any.
	holding *holding
}

// Clone implements fwk.StateData. The maps and slices are never changed once they are set.
func (c *cycle) Clone() fwk.StateData {
	clone := *c
	return &clone
}

// cycleFor starts the cycle at whichever of our plugins runs first.
func (c *cluster) cycleFor(ctx context.Context, state fwk.CycleState, pod *corev1.Pod) (*cycle, error) {
	if started := readCycle(state); started != nil {
		return started, nil
	}
	if c.handle == nil {
		return nil, errors.New("the profile must enable the plugin " + Name)
	}
	rules, err := c.rules()
	if err != nil {
		return nil, err
	}
	ns, err := c.namespace(ctx, pod.Namespace)
	if err != nil {
		return nil, err
	}
	snapshot := c.handle.SnapshotSharedLister().NodeInfos()
	started := &cycle{
		cluster:   c,
		snapshot:  snapshot,
		rules:     rules,
		pod:       rules.Candidate(pod, ns, c.isDaemon(pod, nil)),
		held:      c.ledger.held(snapshot),
		nominated: sync.OnceValue(c.foreignNominations),
		barred:    tenancy.ErrNoStanding,
	}
	if rules.Standing != nil {
		started.barred = rules.Permit(started.pod.Tenancy, ns)
	}
	state.Write(stateKey, started)
	return started, nil
}

func readCycle(state fwk.CycleState) *cycle {
	data, _ := state.Read(stateKey)
	c, _ := data.(*cycle)
	return c
}

// tenant reports whether the pod is one that claims nodes.
func (c *cycle) tenant() bool {
	return c.pod.Role == tenancy.Workload && c.pod.Refused == nil && c.pod.ID != ""
}

// node judges a node, counting a claim that the snapshot does not show yet.
func (c *cycle) node(node *corev1.Node) tenancy.Node {
	n := c.rules.Node(node)
	switch id, held := c.held[node.Name]; {
	case !held || n.ID == id:
	case n.ID == "":
		n.ID, n.State, n.Closed = id, v1alpha1.NodeClaimed, false
	default:
		n.ID, n.Closed = "", true
	}
	return n
}

// vacant reads the snapshot's pods, never those of the NodeInfo at hand, which preemption may have emptied.
func (c *cycle) vacant(n tenancy.Node) bool {
	if !c.rules.Claimable(n) {
		return false
	}
	info, err := c.snapshot.Get(n.Object.Name)
	if err != nil {
		return false
	}
	for _, p := range info.GetPods() {
		if !c.cluster.isDaemon(p.GetPod(), n.Object) {
			return false
		}
	}
	return true
}

// available reports whether the node is vacant for this pod's tenancy, caps aside.
func (c *cycle) available(n tenancy.Node) bool {
	if c.barred != nil || !c.vacant(n) || !tenancy.LabelsAllow(n.Object, c.pod.Tenancy) || c.nominated().Has(n.Object.Name) {
		return false
	}
	for _, p := range c.cluster.handle.NominatedPodsForNode(n.Object.Name) {
		if other := p.GetPod(); !c.cluster.isDaemon(other, nil) && !c.sameTenancy(other) {
			return false
		}
	}
	return true
}

func (c *cycle) sameTenancy(other *corev1.Pod) bool {
	ns, err := c.cluster.namespaces.Get(other.Namespace)
	return err == nil && c.rules.Candidate(other, ns, false).ID == c.pod.ID
}

// ownNodes finds the tenancy's nodes through an index, at a cost that ignores the size of the cluster.
func (c *cycle) ownNodes() []fwk.NodeInfo {
	names := sets.New[string]()
	for _, key := range []string{c.pod.ID, c.pod.Tenancy.Pairs()[0].String()} {
		// IndexKeys fails only on an index that does not exist.
		indexed, _ := c.cluster.nodes.IndexKeys(byTenancy, key)
		names.Insert(indexed...)
	}
	for name, id := range c.held {
		if id == c.pod.ID {
			names.Insert(name)
		}
	}
	own := make([]fwk.NodeInfo, 0, len(names))
	for name := range names {
		if info, err := c.snapshot.Get(name); err == nil && c.node(info.Node()).ID == c.pod.ID {
			own = append(own, info)
		}
	}
	return own
}

// survey walks the whole cluster, for a pod that none of its tenancy's nodes has room for.
func (c *cycle) survey(nodes []fwk.NodeInfo) {
	c.own, c.open = nil, sets.New[string]()
	claimed, mine := 0, 0
	for _, info := range nodes {
		n := c.node(info.Node())
		if n.State == v1alpha1.NodeClaimed {
			claimed++
			if n.ID == c.pod.ID {
				mine++
			}
		}
		if c.rules.Fit(c.pod, n) == nil {
			c.own = append(c.own, info)
		} else if c.available(n) {
			c.open.Insert(n.Object.Name)
		}
	}
	if c.waiting = c.barred; c.waiting == nil {
		c.waiting = c.rules.Standing.Room(claimed, mine)
	}
	if c.waiting == nil && len(c.open) == 0 {
		c.waiting = tenancy.ErrNoVacancy
	}
	if c.waiting != nil {
		c.open = nil
	}
}
