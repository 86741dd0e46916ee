// Package bootorder is the seam between the flow and the boot loader.
package bootorder

import (
	"context"
	"io/fs"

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
	// Mend repairs what Findings has found, and says what it did. It hands keep
	// whatever it has to remove.
	Mend(ctx context.Context, kept []string, keep bootloader.KeepCopy) (actions []string, err error)
	// Reinstall writes the loader anew. It takes a signed one as Update would.
	Reinstall(ctx context.Context, kept []string) error

	// The rest is about the loader's own programs and script. kept has the roots of the
	// deployments that must go on booting, the one in use first.

	// Firmware identifies the keys that CheckImage goes by. It is "" where they are out of reach.
	Firmware() string
	// CheckImage refuses a kernel, or arguments for it, that the loader could not start.
	CheckImage(tree fs.FS, kernel string, args, kept []string) error
	// Update takes what is newer from the deployment in use, and says what it did.
	Update(kept []string) (actions []string, err error)
	// Review says for doctor what the firmware makes of the loader, and of the one at the root coming.
	Review(coming string, kept []string) []api.Finding
}
