package pools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/labelrules"
	"bulkhead.dev/bulkhead/internal/nodepool"
)

// family is a source pool with what is derived from it. Any part may be missing.
type family struct {
	name string
	// listed is its entry in the isolation policy, and rules are the label policies that list it.
	listed  *v1alpha1.IsolatedNodePool
	rules   labelrules.Rules
	source  *nodepool.Pool
	derived map[string]*nodepool.Pool

	// What tend found: why there is no working twin, why there are no variants or too few, and what it could not write.
	twinFault, variantFault fault
	err, twinErr            error
}

type fault struct{ reason, message string }

func (s *snapshot) families() []*family {
	families := map[string]*family{}
	get := func(name string) *family {
		if families[name] == nil {
			families[name] = &family{name: name, source: s.pools[name], rules: s.labels.ForPool(name), derived: map[string]*nodepool.Pool{}}
		}
		return families[name]
	}
	if s.policy.Object != nil {
		for _, listed := range s.policy.Object.Spec.NodePools {
			get(listed.Name).listed = &listed
		}
	}
	for _, policy := range s.labels.Policies {
		for _, listed := range policy.Spec.NodePools {
			get(listed.Name)
		}
	}
	for name, pool := range s.pools {
		if source, ours := pool.Source(); ours {
			get(source).derived[name] = pool
		}
	}
	return slices.SortedFunc(maps.Values(families), func(a, b *family) int { return strings.Compare(a.name, b.name) })
}

// sourceFault returns why nothing can be derived from the source, if nothing can.
func (f *family) sourceFault(s *snapshot) fault {
	switch {
	case !s.served:
		return fault{v1alpha1.ReasonKarpenterMissing, "The cluster does not serve karpenter.sh/v1 NodePools: install Karpenter."}
	case f.source == nil || f.source.GetDeletionTimestamp() != nil:
		return fault{v1alpha1.ReasonSourceMissing, fmt.Sprintf("NodePool %s does not exist: create it, or take it out of spec.nodePools.", f.name)}
	case f.source.Spec.Replicas != nil:
		return fault{v1alpha1.ReasonSourceStatic, fmt.Sprintf("NodePool %s has replicas, so no pod can make it launch a node: list one without.", f.name)}
	}
	if _, derived := f.source.Source(); derived || f.source.Isolated() {
		return fault{v1alpha1.ReasonSourceIsolated, fmt.Sprintf("NodePool %s is derived, or has the guard taint or the id label: list the pool for shared pods.", f.name)}
	}
	return fault{}
}

func (f *family) findTwinFault(s *snapshot) fault {
	twin := f.name + v1alpha1.TwinSuffix
	switch source := f.sourceFault(s); {
	case f.listed == nil:
		return fault{v1alpha1.ReasonRetiring, fmt.Sprintf("NodePool %s launches no more nodes, and goes once it is empty.", twin)}
	case source.reason != "":
		return source
	case f.foreign(s, twin):
		return fault{v1alpha1.ReasonNameTaken, fmt.Sprintf("NodePool %s exists and is not Bulkhead's: list a source of another name.", twin)}
	case !s.policy.Enforcing:
		return fault{v1alpha1.ReasonAudit, fmt.Sprintf("In Enforce mode NodePool %s would launch isolated nodes.", twin)}
	}
	return fault{}
}

func (f *family) foreign(s *snapshot, name string) bool {
	return s.pools[name] != nil && f.derived[name] == nil
}

// tend makes the wanted pools follow the source, and retires the others.
func (r *Reconciler) tend(ctx context.Context, s *snapshot, f *family) {
	wanted, err := f.wanted(s, r.MaxVariants)
	if f.err, f.twinErr = err, err; err != nil {
		return
	}
	store := func(name string, pool *nodepool.Pool, err error) {
		if name == f.name+v1alpha1.TwinSuffix {
			f.twinErr = err
		}
		if f.derived[name], f.err = pool, errors.Join(f.err, err); pool == nil {
			delete(f.derived, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.derived)) {
		if wanted[name] == nil {
			pool, err := r.retire(ctx, f.derived[name])
			store(name, pool, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		pool, err := r.follow(ctx, f.derived[name], wanted[name])
		store(name, pool, err)
	}
}

func (f *family) wanted(s *snapshot, maxVariants int) (map[string]*unstructured.Unstructured, error) {
	f.twinFault = f.findTwinFault(s)
	wanted := map[string]*unstructured.Unstructured{}
	variants, err := f.variants(s, maxVariants)
	errs := []error{err}
	for _, variant := range variants {
		wanted[variant.GetName()] = variant.Unstructured
	}
	if f.twinFault.reason == "" {
		for _, pool := range append(variants, f.source) {
			twin, err := nodepool.Twin(pool, nil)
			wanted[pool.GetName()+v1alpha1.TwinSuffix], errs = twin, append(errs, err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	for name, pool := range wanted {
		errs = append(errs, nodepool.SetLimits(pool, f.limits(name)))
		if f.tripped(name) != "" {
			errs = append(errs, nodepool.Stop(pool))
		}
	}
	return wanted, errors.Join(errs...)
}

// limits gives a pool what the others leave of the limits that it shares: the twins' own, or else the source's.
func (f *family) limits(name string) corev1.ResourceList {
	apart := func(name string) bool {
		return f.listed != nil && len(f.listed.Limits) > 0 && strings.HasSuffix(name, v1alpha1.TwinSuffix)
	}
	var others []*nodepool.Pool
	for other, pool := range f.derived {
		if other != name && apart(other) == apart(name) {
			others = append(others, pool)
		}
	}
	if !apart(name) {
		return nodepool.Remaining(f.source, others...)
	}
	return nodepool.Left(f.listed.Limits, others...)
}

// tripped returns why a pool is stopped. A variant stops its twin, but a tenant's node cannot stop the variant.
func (f *family) tripped(name string) string {
	for _, each := range []string{name, strings.TrimSuffix(name, v1alpha1.TwinSuffix)} {
		if pool := f.derived[each]; pool != nil && pool.Tripped() != "" {
			return pool.Tripped()
		}
	}
	return ""
}

// unsettled reports whether the family needs another look although nothing may send an event.
func (f *family) unsettled() bool {
	for _, pool := range f.derived {
		if _, retiring := pool.RetiringSince(); retiring {
			return true
		}
	}
	return f.err != nil
}
