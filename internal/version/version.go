// Package version names the release that a program was built from.
package version

// release is set by the linker.
var release = "dev"

// String returns the release.
func String() string { return release }
