package tenancy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"bulkhead.dev/bulkhead/api/v1alpha1"
)

const recordVersion = 1

// ErrNewerRecord means that a later release wrote the record. Such a node is left as it is.
var ErrNewerRecord = errors.New("a later release of Bulkhead wrote it")

// Record is what Bulkhead wrote on a node. It is stored in the same write as the things that it lists.
type Record struct {
	Version int                `json:"version"`
	State   v1alpha1.NodeState `json:"state"`
	Tenancy string             `json:"tenancy,omitempty"`
	// Taints and Labels are the keys that we added. Their values are the tenancy's.
	Taints []string `json:"taints,omitempty"`
	Labels []string `json:"labels,omitempty"`
	// Policy is the Revision under which the scheduler claimed the node.
	Policy string `json:"policy,omitempty"`
	// PendingSince is set from a claim until its first pod is known to be bound.
	PendingSince time.Time `json:"pendingSince,omitzero"`
	// IdleSince is set while a claimed node has no workload pod.
	IdleSince time.Time `json:"idleSince,omitzero"`
}

// ReadRecord returns the node's record, or the zero Record if it has none.
func ReadRecord(node *corev1.Node) (Record, error) {
	text, ok := node.Annotations[v1alpha1.RecordAnnotation]
	if !ok {
		return Record{}, nil
	}
	var record Record
	err := json.Unmarshal([]byte(text), &record)
	if record.Version > recordVersion {
		err = ErrNewerRecord
	}
	if err != nil {
		return Record{}, fmt.Errorf("annotation %s of node %s: %w", v1alpha1.RecordAnnotation, node.Name, err)
	}
	return record, nil
}

// Draft is a copy of a node, and of its record, to be changed together.
type Draft struct {
	Record Record
	node   corev1.Node
}

// Edit starts a draft. A damaged record counts as none, since what it listed can no longer be proven ours.
func Edit(node *corev1.Node) *Draft {
	d := &Draft{node: *node}
	d.Record, _ = ReadRecord(node)
	d.node.Labels = make(map[string]string, len(node.Labels)+3)
	maps.Copy(d.node.Labels, node.Labels)
	d.node.Annotations = maps.Clone(node.Annotations)
	d.node.Spec.Taints = slices.Clone(node.Spec.Taints)
	return d
}

// Isolate gives the node what it lacks of the tenancy's taints and labels. It overwrites no other writer's.
func (d *Draft) Isolate(state v1alpha1.NodeState, t Tenancy) *Draft {
	if d.Record.Tenancy != t.Text() && state != v1alpha1.NodeProvisioned {
		d.Release()
	}
	d.identify(state, t)
	for _, p := range t.pairs {
		d.taint(p)
		if _, ok := d.node.Labels[p.Key]; !ok {
			d.node.Labels[p.Key] = p.Value
			d.Record.Labels = insert(d.Record.Labels, p.Key)
		}
	}
	return d
}

// Stake drafts the scheduler's claim on a node that is vacant, or renews the one that the tenancy has there.
// A claim that was never used is pending afresh, and must be checked for strangers.
func (r *Rules) Stake(node *corev1.Node, t Tenancy, now time.Time) (*Draft, error) {
	if _, err := ReadRecord(node); errors.Is(err, ErrNewerRecord) {
		return nil, err
	}
	n := r.Node(node)
	renewal := n.ID == t.id && n.State == v1alpha1.NodeClaimed
	if !renewal && (!r.Claimable(n) || !LabelsAllow(node, t)) {
		return nil, errors.New("it is no longer vacant")
	}
	d := Edit(node).Isolate(v1alpha1.NodeClaimed, t)
	d.Record.IdleSince = time.Time{}
	if !renewal {
		d.Record.Policy = r.Revision
	}
	if !renewal || !d.Record.PendingSince.IsZero() {
		d.Record.PendingSince = now.UTC()
	}
	return d, nil
}

// Confirm notes that a pod of the tenancy is on the node.
func (d *Draft) Confirm() *Draft {
	d.Record.PendingSince, d.Record.IdleSince = time.Time{}, time.Time{}
	return d
}

// Adopt gives the id label to a node that someone else tainted.
func (d *Draft) Adopt(t Tenancy) *Draft {
	d.Release()
	d.identify(v1alpha1.NodeAdopted, t)
	return d
}

// Spare closes a vacant node.
func (d *Draft) Spare() *Draft {
	d.identify(v1alpha1.NodeSpare, Tenancy{})
	return d.Guard()
}

// Guard adds the guard taint.
func (d *Draft) Guard() *Draft {
	d.taint(Guard)
	return d
}

// Release removes what we wrote, where it is still as we wrote it.
func (d *Draft) Release() *Draft {
	state := v1alpha1.NodeState(d.node.Labels[v1alpha1.StateLabel])
	if state == v1alpha1.NodeSpare {
		d.Record.Taints = []string{v1alpha1.GuardTaint}
	}
	t, _ := Parse(d.Record.Tenancy)
	// An unauthentic record must not talk us into removing another writer's taints.
	// Where the id label is gone, the state label must show that we isolated the node.
	id, ok := d.node.Labels[v1alpha1.TenancyLabel]
	isolated := state == v1alpha1.NodeClaimed || state == v1alpha1.NodeProvisioned
	if (ok && id != t.id) || (!ok && !isolated) || state == v1alpha1.NodeAdopted {
		t = Tenancy{}
	}
	for _, p := range append(slices.Clip(t.pairs), Guard) {
		if slices.Contains(d.Record.Taints, p.Key) {
			d.node.Spec.Taints = slices.DeleteFunc(d.node.Spec.Taints, func(taint corev1.Taint) bool {
				return taint.Key == p.Key && taint.Value == p.Value && taint.Effect == corev1.TaintEffectNoSchedule
			})
		}
		if slices.Contains(d.Record.Labels, p.Key) && d.node.Labels[p.Key] == p.Value {
			delete(d.node.Labels, p.Key)
		}
	}
	delete(d.node.Labels, v1alpha1.TenancyLabel)
	delete(d.node.Labels, v1alpha1.StateLabel)
	d.Record = Record{}
	return d
}

// Open removes only the taints that we wrote, and keeps the record for a later Release.
func (d *Draft) Open() *Draft {
	d.node.Spec.Taints = Edit(&d.node).Release().node.Spec.Taints
	d.Record.Taints = nil
	return d
}

// Node returns the changed node, with its record. It shares all that the draft did not change with the original.
func (d *Draft) Node() *corev1.Node {
	if d.Record.State == "" {
		delete(d.node.Annotations, v1alpha1.RecordAnnotation)
		return &d.node
	}
	d.Record.Version = recordVersion
	// Marshal fails only on a year beyond 9999, which neither a clock nor Unmarshal gives.
	text, _ := json.Marshal(d.Record)
	if d.node.Annotations == nil {
		d.node.Annotations = map[string]string{}
	}
	d.node.Annotations[v1alpha1.RecordAnnotation] = string(text)
	return &d.node
}

func (d *Draft) identify(state v1alpha1.NodeState, t Tenancy) {
	d.Record.State, d.Record.Tenancy = state, t.Text()
	d.node.Labels[v1alpha1.StateLabel] = string(state)
	if !t.Shared() {
		d.node.Labels[v1alpha1.TenancyLabel] = t.id
	}
}

func (d *Draft) taint(p Pair) {
	taint := p.Taint()
	if !slices.ContainsFunc(d.node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
		d.node.Spec.Taints = append(d.node.Spec.Taints, taint)
		d.Record.Taints = insert(d.Record.Taints, p.Key)
	}
}

func insert(sorted []string, key string) []string {
	if i, found := slices.BinarySearch(sorted, key); !found {
		return slices.Insert(sorted, i, key)
	}
	return sorted
}
