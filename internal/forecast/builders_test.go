package forecast

import (
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"bulkhead.dev/bulkhead/api/v1alpha1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func parse[T any](text string) (value T) {
	err := yaml.UnmarshalStrict([]byte(text), &value)
	return must(value, err)
}

func lesson(instanceType, capacityType, taught string) v1alpha1.Lesson {
	return v1alpha1.Lesson{
		Shape:  v1alpha1.Shape{NodeClass: "g/K/default", InstanceType: instanceType, CapacityType: capacityType},
		Labels: must(labels.ConvertSelectorToLabelsMap(taught)),
	}
}

// forSeeds stops at the first seed that fails, and names it.
func forSeeds(t *testing.T, count uint64, check func(*rand.Rand)) {
	t.Helper()
	for seed := range count {
		if check(rand.New(rand.NewPCG(seed, 0))); t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

func pick[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

// randomRequirements name the values a, b and c.
func randomRequirements(r *rand.Rand, most int, keys ...v1alpha1.LabelKey) (all []v1alpha1.Requirement) {
	for range r.IntN(most + 1) {
		all = append(all, v1alpha1.Requirement{
			Key:      pick(r, keys...),
			Operator: pick(r, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn),
			Values:   pick(r, [][]v1alpha1.LabelValue{{"a"}, {"b"}, {"c"}, {"a", "b"}, {"b", "c"}}...),
		})
	}
	return all
}

// times returns each node once for each value of the key. The empty value stands for no label.
func times(nodes []labels.Set, key string, values ...string) (all []labels.Set) {
	for _, node := range nodes {
		for _, value := range values {
			if value == "" {
				all = append(all, node)
			} else {
				all = append(all, labels.Merge(node, labels.Set{key: value}))
			}
		}
	}
	return all
}
