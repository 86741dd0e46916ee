package layout

import (
	"io/fs"

	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// Loader is a boot loader that can count tries.
type Loader interface {
	// Read gives the boot order as the loader would read it. If lost is set, that is the
	// spare copy, or empty. Set and Restore repair the faults.
	Read() (order state.Order, lost bool, faults []error)
	// Set changes the order atomically.
	Set(state.Order) error
	// Restore writes the loader's script again if that is damaged.
	Restore() error

	// Seal marks the tree at root as complete, and Entry reads that mark.
	Seal(root string, entry bootloader.Entry) error
	Entry(root string) (bootloader.Entry, error)
	// Check says whether the loader would load the tree, and if not, why.
	Check(root string) (state.Condition, error)
}

// BootCode is the loader's own programs, such as shim and GRUB. In each method, kept has the
// roots of the deployments that must go on booting, with the one in use first.
type BootCode interface {
	// Firmware identifies the Secure Boot keys that CheckImage uses. It is "" if they cannot be read.
	Firmware() string
	// CheckImage refuses a kernel, or arguments for it, that the loader could not start.
	CheckImage(tree fs.FS, kernel string, args, kept []string) error
	// Update takes newer programs from the deployment in use, and says what it did.
	Update(kept []string) (actions []string, err error)
	// BackUp keeps the copy that LoaderRepair.Mend needs.
	BackUp() error
}
