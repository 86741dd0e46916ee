package machine

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/base/umask"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/installed"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

const defaultDiskSize = 16 << 30

// diskMode is that of an image file. Whoever can read one can read every secret of the node.
func diskMode() fs.FileMode { return umask.Apply(0o600) }

// Plan describes a disk to make.
type Plan struct {
	// Disk is a block device or an image file, which is created if it is missing. The end of
	// its name may ask for a hypervisor's format.
	Disk   string
	Layout api.Layout
	// Size is that of an image file to create, and SlotSize that of a slot. Zero is the default.
	Size, SlotSize int64
	// SectorSize is that of the disk which an image file is for. Zero is 512, or a device's own.
	SectorSize int64
	// Arch is the processor that boots it, as Go names it.
	Arch string
}

// NewDisk is a machine that is being installed.
type NewDisk interface {
	// Space is that of the store that it will have.
	Space() layout.Space
	// Empty is false if Format would destroy something of value.
	Empty() bool
	// Drivers lead to it, if that is known.
	Drivers() []partition.Driver
	// CheckLoader fails if neither the host nor this image has a boot loader for it.
	CheckLoader(image fs.FS) error
	// Format makes the partitions and their filesystems.
	Format(context.Context) (*Parts, error)
	// Finish writes the boot loader, which is what makes the disk a node. It takes a
	// signed one from the tree at root or from the host, and reports whether either had one.
	Finish(boot persist.Boot, root string) (signed bool, err error)
	// Close takes and returns how the installation ended. One that failed leaves no new file behind.
	Close(error) error
}

type newDisk struct {
	space   layout.Space
	empty   bool
	open    opening
	plan    partition.Plan
	loader  *bootloader.Loader
	path    string
	created string // the image file, if it was missing
}

// Prepare finds the tools and locks the disk, and writes nothing to it yet.
func (plan Plan) Prepare(ctx context.Context) (NewDisk, error) {
	if format, ok := formatByName(plan.Disk); ok {
		return plan.prepareConverted(ctx, format)
	}
	return plan.prepareRaw(ctx)
}

func (plan Plan) prepareRaw(ctx context.Context) (NewDisk, error) {
	n := &newDisk{path: plan.Disk, open: opening{access: WriteStore}, plan: partition.Plan{Pool: plan.Layout == api.Snapshots, SlotSize: plan.SlotSize, SectorSize: plan.SectorSize, Arch: plan.Arch}}
	if err := n.findTools(ctx); err != nil {
		return nil, err
	}
	if created, err := createFile(plan.Disk, plan.Size); err != nil {
		return nil, err
	} else if created {
		n.created = plan.Disk
	}
	if err := n.measure(ctx, plan); err != nil {
		return nil, n.Close(err)
	}
	return n, nil
}

func (n *newDisk) findTools(ctx context.Context) (err error) {
	n.loader, err = bootloader.Build(ctx, n.plan.Arch)
	_, ext4Err := tool.Mke2fs.Path()
	if _, btrfsErr := tool.MkfsBtrfs.Path(); n.plan.Pool {
		err = errors.Join(btrfsErr, err)
	}
	return errors.Join(ext4Err, err)
}

func createFile(path string, size int64) (created bool, err error) {
	info, err := os.Stat(path)
	switch created = errors.Is(err, fs.ErrNotExist); {
	case created && strings.HasPrefix(path, "/dev/") && !strings.HasPrefix(path, "/dev/shm/"):
		return false, fault.Usage.Errorf(reason.NotADisk, "there is no device %s: lsblk lists the disks", path)
	case !created && err != nil:
		return false, fault.Usage.Errorf(reason.NotADisk, "--disk: %w", err)
	case !created && (info.Size() > 0 || !info.Mode().IsRegular()):
		if size != 0 && size != info.Size() {
			return false, fault.Usage.Errorf(reason.BadSize, "%s exists and keeps its size: leave out --size, which is for a new image file", path)
		}
		return false, nil
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, diskMode())
	if err != nil {
		return false, fault.Usage.Errorf(reason.NotADisk, "--disk: %w", err)
	}
	if err := errors.Join(f.Truncate(cmp.Or(size, defaultDiskSize)), f.Close()); err != nil {
		return false, errors.Join(err, os.Remove(path))
	}
	return created, nil
}

func (n *newDisk) measure(ctx context.Context, plan Plan) error {
	if err := n.open.openPath(ctx, plan.Disk); err != nil {
		return err
	}
	size, err := n.open.disk.Fits(n.plan)
	if err != nil {
		return err
	}
	n.space = installed.PlannedSpace(plan.Layout, size)
	n.empty, err = n.open.disk.Empty()
	return err
}

func (n *newDisk) Space() layout.Space { return n.space }
func (n *newDisk) Empty() bool         { return n.empty }

func (n *newDisk) CheckLoader(image fs.FS) error { return n.loader.CheckSource(image) }

func (n *newDisk) Drivers() []partition.Driver {
	if n.plan.Arch != runtime.GOARCH {
		return nil
	}
	return n.open.disk.Drivers()
}

func (n *newDisk) Format(ctx context.Context) (*Parts, error) {
	// A device's mode is udev's to choose, and a filesystem such as FAT has none.
	if info, err := os.Stat(n.path); err == nil && info.Mode().IsRegular() {
		if err := record.MakePrivate(n.path); err != nil {
			logrus.Warnf("other users can read the node's secrets in the disk's file: %v", err)
		}
	}
	if err := n.open.disk.Create(n.plan); err != nil {
		return nil, err
	}
	if err := installed.Format(ctx, n.open.disk); err != nil {
		return nil, err
	}
	p, _, err := n.open.installedParts(ctx, installed.Options{})
	return p, err
}

func (n *newDisk) Finish(boot persist.Boot, root string) (signed bool, err error) {
	grub := bootloader.At(string(boot))
	if err := grub.WriteScript(); err != nil {
		return false, err
	}
	n.loader.PreferSigned(root)
	err = grub.Install(n.loader, n.open.disk)
	return bootloader.InstalledSigned(n.open.disk), err
}

func (n *newDisk) Close(err error) error {
	if err != nil && n.created != "" && !errors.Is(err, fault.Later) {
		err = errors.Join(err, os.Remove(n.created))
	}
	return errors.Join(err, n.open.close())
}
