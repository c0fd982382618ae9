package pools

import (
	"context"
	"fmt"
	"slices"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/controller/cluster"
	"bulkhead.dev/bulkhead/internal/nodepool"
)

// family is a source pool with what is derived from it. Any part may be missing.
type family struct {
	name   string
	listed *v1alpha1.IsolatedNodePool
	source *nodepool.Pool
	twin   *nodepool.Pool
	// taken is set if someone else's pool has the twin's name.
	taken bool
}

func gather(policy *cluster.Policy, pools map[string]*nodepool.Pool) map[string]*family {
	families := map[string]*family{}
	get := func(name string) *family {
		if families[name] == nil {
			_, taken := pools[name+v1alpha1.TwinSuffix]
			families[name] = &family{name: name, source: pools[name], taken: taken}
		}
		return families[name]
	}
	if policy.Object != nil {
		for _, listed := range policy.Object.Spec.NodePools {
			get(listed.Name).listed = &listed
		}
	}
	for _, pool := range pools {
		if source, ours := pool.Source(); ours {
			f := get(source)
			f.twin, f.taken = pool, false
		}
	}
	return families
}

// obstacle returns why the family is to have no working twin, if it is not.
func (f *family) obstacle(served, enforcing bool) (reason, message string) {
	twin := f.name + v1alpha1.TwinSuffix
	switch {
	case f.listed == nil:
		return v1alpha1.ReasonRetiring, fmt.Sprintf("NodePool %s launches no more nodes, and goes once it is empty.", twin)
	case !served:
		return v1alpha1.ReasonKarpenterMissing, "The cluster does not serve karpenter.sh/v1 NodePools: install Karpenter."
	case f.source == nil || f.source.GetDeletionTimestamp() != nil:
		return v1alpha1.ReasonSourceMissing, fmt.Sprintf("NodePool %s does not exist: create it, or take it out of spec.nodePools.", f.name)
	case f.source.Spec.Replicas != nil:
		return v1alpha1.ReasonSourceStatic, fmt.Sprintf("NodePool %s has replicas, so no pod can make it launch a node: list one without.", f.name)
	case f.source.Isolated():
		return v1alpha1.ReasonSourceIsolated, fmt.Sprintf("NodePool %s already has the guard taint or the id label: list the pool for shared pods.", f.name)
	case f.taken:
		return v1alpha1.ReasonNameTaken, fmt.Sprintf("NodePool %s exists and is not Bulkhead's: list a source of another name.", twin)
	case !enforcing:
		return v1alpha1.ReasonAudit, fmt.Sprintf("In Enforce mode NodePool %s would launch isolated nodes.", twin)
	}
	return "", ""
}

// tend makes the twin follow its source, or retires it.
func (r *Reconciler) tend(ctx context.Context, f *family, served, enforcing bool) (status v1alpha1.NodePoolStatus, err error) {
	if status.Reason, status.Message = f.obstacle(served, enforcing); status.Reason != "" {
		if f.twin != nil {
			f.twin, err = r.retire(ctx, f.twin)
		}
		return status, err
	}
	limits := f.listed.Limits
	if len(limits) == 0 {
		limits = nodepool.Remaining(f.source)
	}
	wanted, err := nodepool.Twin(f.source, limits)
	if err == nil {
		f.twin, err = r.follow(ctx, f.twin, wanted)
	}
	return v1alpha1.NodePoolStatus{Reason: v1alpha1.ReasonReady, Zones: f.source.Zones()}, err
}

func (f *family) describe(status v1alpha1.NodePoolStatus) v1alpha1.NodePoolStatus {
	members := slices.DeleteFunc([]*nodepool.Pool{f.source, f.twin}, func(p *nodepool.Pool) bool { return p == nil })
	status.Name, status.Usage, status.Limits = f.name, nodepool.Usage(members...), nodepool.Ceiling(members...)
	if f.twin != nil {
		status.Twin = f.twin.GetName()
	}
	return status
}
