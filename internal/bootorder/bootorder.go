// Package bootorder is the seam between the flow and the boot loader.
package bootorder

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Order is a boot loader that can count tries.
type Order interface {
	// Read gives the order as the loader would read it. With lost, that is the
	// spare's or empty. Set and Restore mend the faults.
	Read() (order bootloader.Order, lost bool, faults []error)
	// Set changes the order atomically.
	Set(bootloader.Order) error
	// Restore writes the loader's script if that is damaged.
	Restore() error

	// Seal marks the tree at root as complete, and Entry reads that mark.
	Seal(root string, entry bootloader.Entry) error
	Entry(root string) (bootloader.Entry, error)
	// Check says whether the loader would load the tree, and if not, why.
	Check(root string) (state.Condition, error)

	// Findings checks all that runs before the script, for doctor.
	Findings() []api.Finding
	// BackUp keeps the copy that Mend needs.
	BackUp() error
	// Mend repairs what Findings has found, and says what it did.
	Mend(ctx context.Context) (actions []string, err error)
	// Reinstall writes the loader anew, and takes a signed one from the tree at root.
	Reinstall(ctx context.Context, root string) error
}
