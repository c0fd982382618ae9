package tagrules_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"sigs.k8s.io/yaml"

	"bulkhead.dev/bulkhead/api/v1alpha1"
	"bulkhead.dev/bulkhead/internal/tagrules"
)

type tags = map[string]string

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// parse reads the fields of a YAML flow mapping.
func parse[T any](fields string) (value T) {
	err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), &value)
	return must(value, err)
}

func policies(specs ...string) (all tagrules.Policies) {
	for _, spec := range specs {
		all = append(all, v1alpha1.TagPolicy{Spec: parse[v1alpha1.TagPolicySpec](spec)})
	}
	return all
}

// list takes keys and values in turn.
func list(words ...string) (all []tagrules.Tag) {
	for i := 0; i < len(words); i += 2 {
		all = append(all, tagrules.Tag{Key: words[i], Value: words[i+1]})
	}
	return all
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
