// Package grub is the GRUB that osupgrade installs, as the parts of a layout.
package grub

import (
	"errors"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Open takes the path where the boot partition is mounted. With a nil disk, only that partition's
// files are used. efi is /sys/firmware/efi if this machine boots the disk, and else "".
func Open(boot string, disk *partition.Disk, efi string) (layout.Loader, layout.BootCode, layout.LoaderRepair) {
	files := bootloader.At(boot)
	c := code{files, disk, efi}
	return Loader(files), c, repair{files, disk, c}
}

// Loader keeps the boot order in those files, and each boot entry in its deployment's tree.
func Loader(files bootloader.GRUB) layout.Loader { return loader{files} }

type loader struct{ files bootloader.GRUB }

func (l loader) Read() (state.Order, bool, []error) {
	order, _ := l.files.Order() // Faults has the error
	return state.Order(order), l.files.OrderLost(), l.files.Faults()
}

func (l loader) Set(order state.Order) error { return l.files.Set(bootloader.Order(order)) }
func (l loader) Restore() error              { return l.files.Restore() }

func (loader) Seal(root string, entry bootloader.Entry) error {
	return bootloader.SealEntry(root, entry)
}
func (loader) Entry(root string) (bootloader.Entry, error) { return bootloader.ReadEntry(root) }

func (loader) Check(root string) (state.Condition, error) {
	return ConditionOf(bootloader.CheckEntry(root))
}

// ConditionOf classifies the error of reading or checking a boot entry.
func ConditionOf(err error) (state.Condition, error) {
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
