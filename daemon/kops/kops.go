// Package kops gives the labels that kops-controller will put on the node, from the files that kOps leaves there.
package kops

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"

	"sigs.k8s.io/yaml"

	"bulkhead.dev/bulkhead/daemon/source"
)

const (
	domain     = "kops.k8s.io/"
	roleDomain = "node-role.kubernetes.io/"
	maxFile    = 1 << 20

	containerdConfig = "etc/containerd/config.toml"
)

// The second is for systems whose root is read-only.
var bootConfigs = []string{"opt/kops/conf/kube_env.yaml", "var/lib/toolbox/kops/conf/kube_env.yaml"}

var roles = map[string]string{"Node": "node", "ControlPlane": "control-plane", "Master": "control-plane", "APIServer": "api-server"}

// kOps adds this runtime where it sets its GPU label: the group has a GPU, and nvidiaGPU is enabled.
var nvidiaRuntime = regexp.MustCompile(`(?m)^\s*\[plugins\..*\.runtimes\.["']?nvidia["']?\]`)

// Source is a node's file system.
type Source struct{ Root string }

// Prefixes implements source.Source.
func (Source) Prefixes() []string { return []string{domain, roleDomain} }

// Read gives nothing on a node that kOps did not make.
func (s Source) Read(_ context.Context, last map[string]string) (source.Reading, error) {
	for _, file := range bootConfigs {
		path := filepath.Join(s.Root, file)
		if text, err := source.ReadFile(path, maxFile); err == nil {
			return s.labels(path, text, last)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return source.Reading{}, err
		}
	}
	if len(last) > 0 {
		return source.Reading{}, fmt.Errorf("%s has gone", filepath.Join(s.Root, bootConfigs[0]))
	}
	return source.Reading{}, nil
}

func (s Source) labels(path string, text []byte, last map[string]string) (source.Reading, error) {
	var boot struct{ InstanceGroupName, InstanceGroupRole string }
	if err := yaml.Unmarshal(text, &boot); err != nil {
		return source.Reading{}, fmt.Errorf("%s: %w", path, err)
	}
	if boot.InstanceGroupName == "" {
		return source.Reading{}, fmt.Errorf("%s has no InstanceGroupName", path)
	}
	reading := source.Reading{Labels: map[string]string{domain + "instancegroup": boot.InstanceGroupName}}
	if role, ok := roles[boot.InstanceGroupRole]; ok {
		reading.Labels[roleDomain+role] = ""
	}
	config, err := source.ReadFile(filepath.Join(s.Root, containerdConfig), maxFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		reading.Problems = []string{err.Error()}
	}
	if nvidiaRuntime.Match(config) || (err != nil && last[domain+"gpu"] != "") {
		reading.Labels[domain+"gpu"] = "1"
	}
	return reading, nil
}
