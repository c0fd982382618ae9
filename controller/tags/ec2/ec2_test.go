package ec2_test

import (
	"testing"

	"bulkhead.dev/bulkhead/controller/tags/ec2"
)

func TestInstance(t *testing.T) {
	for name, tc := range map[string]struct{ providerID, want string }{
		"EKS and kOps":    {"aws:///us-east-1a/i-0123456789abcdef0", "i-0123456789abcdef0"},
		"a local zone":    {"aws:///us-west-2-lax-1a/i-0123456789abcdef0", "i-0123456789abcdef0"},
		"a short id":      {"aws:///us-east-1a/i-0123abcd", "i-0123abcd"},
		"no zone":         {"aws:///i-0123abcd", "i-0123abcd"},
		"an empty zone":   {"aws:////i-0123abcd", "i-0123abcd"},
		"not set yet":     {"", ""},
		"Fargate":         {"aws:///us-east-1a/0123abcd/fargate-ip-10-0-0-1.ec2.internal", ""},
		"hybrid":          {"eks-hybrid:///us-east-1/cluster/i-0123abcd", ""},
		"a managed node":  {"aws:///us-east-1a/mi-0123456789abcdef0", ""},
		"another cloud":   {"kwok://i-0123abcd", ""},
		"not hexadecimal": {"aws:///us-east-1a/i-0123wxyz", ""},
		// Describe would take this for a wildcard.
		"a star": {"aws:///us-east-1a/i-0123abcd*", ""},
	} {
		if got, ok := new(ec2.Cloud).Instance(tc.providerID); got != tc.want || ok != (tc.want != "") {
			t.Errorf("%s: got %q, %t, want %q", name, got, ok, tc.want)
		}
	}
}
