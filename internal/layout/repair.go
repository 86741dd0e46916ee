package layout

import (
	"context"

	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Repair is the part of a layout that finds and repairs damage. An upgrade uses none of it.
type Repair struct {
	Loader LoaderRepair
	Data   DataRepair
	// Checks are the layout's other checks for doctor.
	Checks []func() []api.Finding
}

// LoaderRepair covers all that runs before the loader's script. kept is as in BootCode.
type LoaderRepair interface {
	// Findings checks the partition table and the boot code.
	Findings() []api.Finding
	// Review says whether the firmware accepts the loader, and the one in the tree at coming.
	Review(coming string, kept []string) []api.Finding
	// Mend repairs what Findings has found, and says what it did. It hands keep
	// whatever it has to remove.
	Mend(ctx context.Context, kept []string, keep bootloader.KeepCopy) (actions []string, err error)
	// Reinstall writes the loader again. It takes a signed one as BootCode.Update would.
	Reinstall(ctx context.Context, kept []string) error
}

// DataRepair repairs the filesystem of a Data, or empties it.
type DataRepair interface {
	Mend(context.Context, RepairLevel) error
}

// RepairLevel is how far a DataRepair may go.
type RepairLevel int

const (
	// SafeRepairs are those that each boot makes.
	SafeRepairs RepairLevel = iota
	// KeepFiles lets e2fsck repair all that is wrong, unless that would delete or cut a file.
	KeepFiles
	// AllowLoss lets it do that too.
	AllowLoss
	// Format empties the filesystem.
	Format
)
