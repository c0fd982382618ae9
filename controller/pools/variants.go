package pools

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/forecast"
	"bulkhead.dev/bulkhead/internal/nodepool"
)

// slots is how many pools one label set can have at once, those that are retiring included.
const slots = 16

// variants returns the variants that the family should have, with no limits yet.
func (f *family) variants(s *snapshot, most int) ([]*nodepool.Pool, error) {
	if f.variantFault = f.sourceFault(s); len(f.rules.Policies) == 0 || f.variantFault.reason != "" {
		return nil, nil
	}
	var named map[string]v1alpha1.Expectation
	if s.unreadable != nil {
		f.variantFault, named = fault{v1alpha1.ReasonCatalogueUnreadable, s.unreadable.Error()}, f.active()
	} else {
		wanted := forecast.Variants(f.source, f.rules, s.catalogue)
		if named = f.assign(s, wanted, most); len(named) < len(wanted) {
			f.variantFault = fault{v1alpha1.ReasonTooManyVariants, fmt.Sprintf(
				"NodePool %s needs %d variants and has %d: give fewer labels provision, or raise --max-variants.", f.name, len(wanted), len(named))}
		}
	}
	var variants []*nodepool.Pool
	var errs []error
	for name, e := range named {
		variant, err := nodepool.Variant(f.source, name, e)
		variants, errs = append(variants, variant), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return variants, nil
}

// assign names the wanted variants. Those that a stored pool can become go first, so that the cap displaces none.
func (f *family) assign(s *snapshot, wanted []v1alpha1.Expectation, most int) map[string]v1alpha1.Expectation {
	named := map[string]v1alpha1.Expectation{}
	for _, stored := range []bool{true, false} {
		wanted = slices.DeleteFunc(slices.Clone(wanted), func(e v1alpha1.Expectation) bool {
			for slot := 0; slot < slots && len(named) < most; slot++ {
				name := nodepool.VariantName(f.name, e.Labels, slot)
				if _, used := named[name]; !used && (f.derived[name] != nil) == stored && f.suits(s, name, e) && f.suits(s, name+v1alpha1.TwinSuffix, e) {
					named[name] = e
					return true
				}
			}
			return false
		})
	}
	return named
}

// suits reports whether the name is free, or is that of a pool which can follow without drifting a node.
func (f *family) suits(s *snapshot, name string, wanted v1alpha1.Expectation) bool {
	if f.derived[name] == nil {
		return !f.foreign(s, name)
	}
	stored, ok := f.derived[name].Expectation()
	return ok && forecast.Follows(stored, wanted)
}

// active returns the stored variants that are not retiring.
func (f *family) active() map[string]v1alpha1.Expectation {
	named := map[string]v1alpha1.Expectation{}
	for _, v := range f.describeVariants() {
		if v.Reason != v1alpha1.ReasonRetiring {
			named[v.Name] = v.Expectation
		}
	}
	return named
}

func (f *family) describeVariants() (all []v1alpha1.VariantStatus) {
	for _, name := range slices.Sorted(maps.Keys(f.derived)) {
		pool := f.derived[name]
		e, variant := pool.Expectation()
		if !variant || pool.Isolated() {
			continue
		}
		v := v1alpha1.VariantStatus{Name: name, Source: f.name, Expectation: e, Reason: v1alpha1.ReasonReady}
		stopped := name
		if pool.Tripped() == "" {
			stopped += v1alpha1.TwinSuffix
		}
		if _, retiring := pool.RetiringSince(); retiring {
			v.Reason, v.Message = v1alpha1.ReasonRetiring, pool.Tripped()
		} else if cause := f.tripped(stopped); cause != "" {
			v.Reason, v.Message = v1alpha1.ReasonTripped, fmt.Sprintf(
				"NodePool %s launches no more nodes: %s. Mend the expectation, or remove that node and then the pool's annotation %s.", stopped, cause, v1alpha1.TrippedAnnotation)
		}
		all = append(all, v)
	}
	return all
}
