package nodepool_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"bulkhead.dev/bulkhead/internal/nodepool"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// object keeps whole numbers as int64, as a client does.
func object(text string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	return must(u, yaml.Unmarshal([]byte(text), &u.Object))
}

func pool(text string) *nodepool.Pool { return must(nodepool.Read(object(text))) }

func withTemplate(template string) *nodepool.Pool {
	return pool("spec: {template: {" + template + "}}")
}

func golden(name string) *nodepool.Pool {
	return pool(string(must(os.ReadFile(filepath.Join("testdata", name)))))
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
