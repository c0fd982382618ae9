package tenancy_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"bulkhead.dev/bulkhead/internal/tenancy"
)

func TestPatch(t *testing.T) {
	emptyTaints := func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{} }
	for name, tc := range map[string]struct {
		before, after *corev1.Node
		want          string
	}{
		"no change":       {node(claimedBy(teamA)), node(claimedBy(teamA)), ``},
		"nil and empty":   {node(), node(emptyTaints), ``},
		"a label added":   {node(tainted("k", "v")), node(tainted("k", "v"), labelled("k", "")), `{"metadata":{"resourceVersion":"7","labels":{"k":""}}}`},
		"a label changed": {node(), node(labelled("pool", "x")), `{"metadata":{"resourceVersion":"7","labels":{"pool":"x"}}}`},
		"a label removed": {node(), node(unlabelled("pool")), `{"metadata":{"resourceVersion":"7","labels":{"pool":null}}}`},
		"a record removed": {node(recorded("{}")), node(),
			`{"metadata":{"resourceVersion":"7","annotations":{"bulkhead.dev/record":null}}}`},
		"a taint added to another's": {node(tainted("a", "1")), node(tainted("a", "1"), tainted("b", "")),
			`{"metadata":{"resourceVersion":"7"},"spec":{"taints":[{"key":"a","value":"1","effect":"NoSchedule"},{"key":"b","effect":"NoSchedule"}]}}`},
		"the last taint removed": {node(tainted("a", "1")), node(), `{"metadata":{"resourceVersion":"7"},"spec":{"taints":null}}`},
	} {
		same(t, name, string(must(tenancy.Patch(tc.before, tc.after))), tc.want)
	}
}
