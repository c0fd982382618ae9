// Package manifests gives programs and tests the files that Bulkhead ships.
package manifests

import "embed"

// Files holds this directory's YAML.
//
//go:embed *.yaml aws crds scheduler examples
var Files embed.FS
