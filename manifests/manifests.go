// Package manifests gives programs and tests the files that Bulkhead ships.
package manifests

import "embed"

// Files holds this directory's YAML.
//
//go:embed install.yaml chart/files/scheduler.yaml scheduler
var Files embed.FS
