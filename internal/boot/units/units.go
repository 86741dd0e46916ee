// Package units holds the systemd units. Early boot and the packages install
// the same files.
package units

import "embed"

// Files has the units by name.
//
//go:embed *.service
var Files embed.FS
