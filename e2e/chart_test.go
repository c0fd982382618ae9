package e2e

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"bulkhead.dev/bulkhead/api/v1alpha1"
)

// render returns the chart's manifests for some values, or helm's complaint.
func render(ctx context.Context, values string) (string, error) {
	helm := exec.CommandContext(ctx, cmp.Or(os.Getenv("HELM"), "helm"), "template", "../manifests/chart", "--namespace="+v1alpha1.Namespace, "--kube-version=1.37.0", "--values=-")
	helm.Stdin = strings.NewReader(values)
	output, err := helm.CombinedOutput()
	return string(output), err
}

func TestValuesReachTheSchedulersConfiguration(t *testing.T) {
	for _, c := range []struct {
		values, want string
		refused      bool
	}{
		{values: "{}", want: "{qps: 100, burst: 200}"},
		{values: "scheduler: {qps: 5000}", want: "{qps: 5000, burst: 10000}"},
		{values: "scheduler: {settle: 2s}", want: "{settle: 2s}"},
		{values: "scheduler: {qps: 0}", want: "qps", refused: true},
	} {
		output, err := render(t.Context(), c.values)
		if (err != nil) != c.refused || !strings.Contains(output, c.want) {
			t.Errorf("%s: got error %v and %.300q, want %q and refused=%t", c.values, err, output, c.want, c.refused)
		}
	}
}
