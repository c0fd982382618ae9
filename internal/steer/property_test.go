package steer_test

import (
	"math/rand/v2"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/yaml"

	"bulkhead.dev/bulkhead/internal/steer"
	"bulkhead.dev/bulkhead/internal/tenancy"
)

func oneOf[T any](r *rand.Rand, items ...T) T { return items[r.IntN(len(items))] }

func somePod(r *rand.Rand) *corev1.Pod {
	label := func() (key, value string) {
		if key = oneOf(r, team, team, env, env, zone, pool); key == pool {
			return key, oneOf(r, "default", "gpu", "other")
		}
		return key, oneOf(r, "a", "b")
	}
	var options []option
	for _, key := range []string{team, env} {
		options = append(options, oneOf(r, tolerates(key, "a"), toleratesAny(key), toleratesAny(oneOf(r, "", guard, "dedicated"))))
	}
	for range r.IntN(2) {
		options = append(options, selects(label()))
	}
	for range r.IntN(4) {
		var term []requirement
		for range r.IntN(4) {
			key, value := label()
			term = append(term, oneOf(r, in(key, value), in(key, value), in(key, value, "c"), notIn(key, value), absent(key)))
		}
		options = append(options, requires(term...))
	}
	return pod(options...)
}

// forTenants checks seeded random pods that claim a tenancy, and shows the first that fails.
func forTenants(t *testing.T, holds func(*corev1.Pod, tenancy.Tenancy) bool) {
	t.Helper()
	r := rand.New(rand.NewPCG(1, 0))
	for checked := 0; checked < 2000; {
		p := somePod(r)
		claim, err := company.Claim(p, apps)
		if err != nil || claim.Tenancy.Shared() {
			continue
		}
		if checked++; !holds(p.DeepCopy(), claim.Tenancy) {
			t.Fatalf("fails for this pod of %s:\n%s", claim.Tenancy, must(yaml.Marshal(p.Spec)))
		}
	}
}

// The API server may call a webhook again with its own output.
func TestSteeringChangesNothingTheSecondTime(t *testing.T) {
	for name, apply := range map[string]func(*corev1.Pod, tenancy.Tenancy){
		"Stamp":   func(p *corev1.Pod, t tenancy.Tenancy) { steer.Stamp(p, t, twins) },
		"Exclude": func(p *corev1.Pod, _ tenancy.Tenancy) { steer.Exclude(&p.Spec, twins) },
		"Avoid":   func(p *corev1.Pod, _ tenancy.Tenancy) { steer.Avoid(&p.Spec, twins) },
	} {
		t.Run(name, func(t *testing.T) {
			forTenants(t, func(p *corev1.Pod, claimed tenancy.Tenancy) bool {
				apply(p, claimed)
				once := p.DeepCopy()
				apply(p, claimed)
				return reflect.DeepEqual(p, once)
			})
		})
	}
}

func TestStampKeepsTheTenancy(t *testing.T) {
	forTenants(t, func(p *corev1.Pod, claimed tenancy.Tenancy) bool {
		kept := func() bool {
			again, err := company.Claim(p, apps)
			return err == nil && again.Tenancy.ID() == claimed.ID()
		}
		steer.Stamp(p, claimed, twins)
		whileStamped := kept()
		steer.Reopen(p)
		return whileStamped && kept()
	})
}

// Kubernetes' own matcher is the judge: a stamped pod accepts a twin's node just where it accepted the source's.
func TestStampKeepsWhatThePodAsksOfANode(t *testing.T) {
	accepts := func(p *corev1.Pod, claimed tenancy.Tenancy, inPool, inZone string) bool {
		node := &corev1.Node{}
		node.Labels = claimed.Labels()
		node.Labels[pool], node.Labels[zone] = inPool, inZone
		return must(nodeaffinity.GetRequiredNodeAffinity(p).Match(node))
	}
	forTenants(t, func(p *corev1.Pod, claimed tenancy.Tenancy) bool {
		stamped := p.DeepCopy()
		steer.Stamp(stamped, claimed, twins)
		for after, before := range map[string]string{"gpu": "gpu", "gpu-isolated": "gpu", "other": "other"} {
			for _, inZone := range []string{"a", "b"} {
				if accepts(stamped, claimed, after, inZone) != accepts(p, claimed, before, inZone) {
					return false
				}
			}
		}
		return true
	})
}
