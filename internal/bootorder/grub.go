package bootorder

import (
	"context"
	"errors"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// grub is the GRUB that osupgrade installs.
type grub struct {
	bootloader.GRUB
	disk *partition.Disk
	efi  string
}

// GRUB takes the path where the boot partition is mounted. With no disk, GRUB's
// code is out of reach. efi is /sys/firmware/efi if this machine starts the disk, and else "".
func GRUB(boot string, disk *partition.Disk, efi string) Order {
	return grub{bootloader.At(boot), disk, efi}
}

func (g grub) Read() (bootloader.Order, bool, []error) {
	order, _ := g.Order() // Faults has the error
	return order, g.OrderLost(), g.Faults()
}

func (grub) Seal(root string, entry bootloader.Entry) error { return bootloader.SealEntry(root, entry) }
func (grub) Entry(root string) (bootloader.Entry, error)    { return bootloader.ReadEntry(root) }

func (grub) Check(root string) (state.Condition, error) {
	return conditionOf(bootloader.CheckEntry(root))
}

func conditionOf(err error) (state.Condition, error) {
	switch {
	case err == nil:
		return state.Whole, nil
	case errors.Is(err, bootloader.ErrChecksum):
		return state.BadKernel, err
	case fault.IsIO(err):
		return state.Unreadable, err
	default:
		return state.Incomplete, err
	}
}

func (g grub) Findings() []api.Finding {
	if g.disk == nil {
		return nil
	}
	tableFaults, beyondRepair := g.disk.TableFaults()
	table := finding.Of(finding.PartitionTable, errors.Join(tableFaults...), "both GPTs and the protective MBR are whole", "osupgrade repair")
	if beyondRepair != nil {
		table = finding.Fault(finding.PartitionTable, beyondRepair.Error(), "repair cannot mend this: save the node's data before it reboots")
	}
	biosFaults, fromCopy := g.BIOSFaults(g.disk)
	espFaults, espFromCopy := g.ESPFaults(g.disk)
	remedy := "osupgrade repair"
	if len(biosFaults) > 0 && !fromCopy || !espFromCopy {
		remedy += ", on a host that has GRUB's packages"
	}
	return []api.Finding{finding.Of(finding.BootCode, errors.Join(append(biosFaults, espFaults...)...), "GRUB is installed", remedy), table}
}

func (g grub) BackUp() error {
	if g.disk == nil {
		return nil
	}
	return g.CopyBIOS(g.disk)
}

func (g grub) Mend(ctx context.Context, kept []string, keep bootloader.KeepCopy) (actions []string, err error) {
	tableFaults, _ := g.disk.TableFaults() // MendTable meets the same error
	if err := g.disk.MendTable(); err != nil {
		return nil, err
	}
	biosFaults, _ := g.BIOSFaults(g.disk)
	// A machine needs only one of the two, so a failure of one does not stop the other.
	biosErr := g.MendBIOS(ctx, g.disk)
	if biosErr != nil {
		biosFaults = nil
	}
	for _, fault := range append(tableFaults, biosFaults...) {
		actions = append(actions, "mended: "+fault.Error())
	}
	onESP, espErr := g.chain(kept).MendESP(ctx, keep)
	return append(actions, onESP...), errors.Join(biosErr, espErr)
}
