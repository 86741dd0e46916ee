// Package layout declares the parts that a disk layout supplies: a Store for the deployments, a
// Loader that boots them, and the Data that the node keeps. Its subpackages implement them.
package layout

import (
	"strings"

	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Parts is an open layout.
type Parts struct {
	// Store is nil if only the records may be read.
	Store Store
	Space Space

	Loader   Loader
	BootCode BootCode

	Records persist.Boot
	Data    Data

	// OldSystem is nil unless the machine is adopted, and can still fall back to what it ran before.
	OldSystem *OldSystem

	Repair Repair
}

// Data holds the node's own files: /etc and the shared directories.
type Data interface {
	// Open mounts it at the first call. Commands ask as late as they can, since status and
	// rollback must work without it.
	Open() (persist.Dir, error)
}

// OldSystem is what an adopted machine ran before. GRUB can start it, but no Store holds it.
type OldSystem struct {
	Name string
	// Etc is its /etc.
	Etc string
	// Check says whether GRUB would start it, and if not, why.
	Check func() (state.Condition, error)
}

// AdoptedTrees is where an adopted machine has its deployments, below its root.
const AdoptedTrees = "osupgrade/deployments"

// Of tells the layout from a place in the records, so that it needs no right to read the disk.
func Of(place string) api.Layout {
	switch {
	case place == state.OldPlace, strings.HasPrefix(place, AdoptedTrees):
		return api.Directory
	case strings.Contains(place, "/"):
		return api.Snapshots
	}
	return api.AB
}
