package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/pkg/snapshot"
)

// access is what a hold on the node is for.
type access int

const (
	// peek reads the booted node's records, and touches neither lock nor disk.
	peek access = iota
	// glance only looks, and makes do with the records if the node is busy.
	glance
	// study only looks, and needs the deployments to stay as they are.
	study
	// note is steer for a running trial, which has no time to check deployments.
	note
	// steer changes the boot order and the records.
	steer
	// rebuild changes the deployments too.
	rebuild
)

// hold is one call's grip on the node.
type hold struct {
	state.State
	node   *Node
	access access
	locked bool

	disk  *partition.Disk
	store store
	boot  string // where the boot partition is
	grub  bootloader.GRUB
	data  persist.Dir // empty until mountData

	unmountData func() error

	// faults lists what was wrong with the boot partition's files.
	faults []error
	// unscanned says why the store could not all be read.
	unscanned error
	// starts is what GRUB would start from the disk as it is, or nil.
	starts *state.Deployment

	closers []func() error
}

// with runs do on the settled state. A hold that may write records that first.
func with[T any](ctx context.Context, n *Node, a access, do func(*hold) (T, error)) (value T, err error) {
	h := &hold{node: n, access: a}
	defer func() { err = errors.Join(err, h.close()) }()
	if err := h.openDisk(ctx); err != nil {
		return value, err
	}
	if err := h.open(ctx); err != nil {
		return value, err
	}
	return do(h)
}

func (h *hold) online() bool { return h.node.Disk == "" }
func (h *hold) writes() bool { return h.access >= note }

func (h *hold) onClose(f func() error) { h.closers = append(h.closers, f) }

func (h *hold) close() (err error) {
	for _, f := range slices.Backward(h.closers) {
		err = errors.Join(err, f())
	}
	return err
}

func (h *hold) openDisk(ctx context.Context) (err error) {
	path, lockFile, mode := h.node.Disk, h.node.Disk, partition.Look
	if h.online() {
		if err := h.identifyBoot(); err != nil {
			return err
		}
		lockFile, mode = live.Lock, partition.Online
	} else if h.writes() {
		mode = partition.Offline
	}
	if h.online() && (h.access == peek || h.access == glance && os.Geteuid() != 0) {
		return nil
	}
	if os.Geteuid() != 0 {
		return fault.Usage.Errorf("needs-root", "this needs root, to mount the disk: run it with sudo")
	}
	if h.online() {
		if path, err = partition.Booted(); err != nil {
			return err
		}
		// Early boot makes these, unless somebody went around it with init=/bin/sh.
		if err := touch(live.Dir, lockFile); err != nil {
			return err
		}
	} else if err := checkDiskPath(path); err != nil {
		return err
	}
	if err := h.lock(ctx, lockFile); err != nil {
		return err
	}
	if h.disk, err = partition.Open(path, mode); err != nil {
		return err
	}
	h.onClose(h.disk.Close)
	if h.online() && h.writes() {
		return CheckClones(h.disk)
	}
	return nil
}

func (h *hold) identifyBoot() error {
	boot, err := deployment.Booted()
	if err != nil {
		return err
	}
	h.Booted = boot.ID
	h.BootID, err = live.BootID()
	return err
}

func checkDiskPath(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return fault.Usage.Errorf("not-a-disk", "--disk: %w", err)
	}
	if kind := info.Mode().Type(); kind != 0 && kind != os.ModeDevice {
		return fault.Usage.Errorf("not-a-disk", "%s is neither a block device nor an image file", path)
	}
	return nil
}

func touch(dir, file string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// Only root may lock the node.
	f, err := os.OpenFile(file, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}

func (h *hold) lock(ctx context.Context, file string) error {
	take := lock.Shared
	if h.writes() {
		take = lock.Exclusive
	}
	l, err := take(ctx, file)
	if h.access <= glance && errors.Is(err, fault.Later) {
		return nil
	}
	if err != nil {
		return err
	}
	h.locked = true
	h.onClose(l.Release)
	return nil
}

// CheckClones fails while a copy of the disk is attached.
func CheckClones(disk *partition.Disk) error {
	if clones := disk.Clones(); len(clones) > 0 {
		return fault.Failed.Errorf("clone-attached",
			"%s is a clone of the booted disk, so either may boot next, and nothing is written: detach one of them", strings.Join(clones, ", "))
	}
	return nil
}

func (h *hold) open(ctx context.Context) error {
	if h.disk != nil {
		if err := h.disk.Installed(); err != nil {
			return err
		}
	}
	if err := h.attach(); err != nil {
		return err
	}
	return h.load(ctx)
}

// attach opens the boot partition and the store.
func (h *hold) attach() error {
	h.boot = live.Boot
	if h.disk != nil {
		if h.layout() == Snapshots {
			h.store = snapshot.NewPool(h.disk, h.access == rebuild)
		} else {
			h.store = partition.NewSlots(h.disk)
		}
		h.onClose(h.store.Close)
	}
	if h.disk != nil && (!h.online() || !live.Mounted(live.Boot)) {
		mount, err := h.disk.Mount(partition.Boot, h.writes())
		switch {
		case err == nil:
			h.onClose(mount.Close)
			h.boot = mount.Path()
		case fault.IsIO(err):
			return ioError("the boot partition", err)
		case h.writes():
			return fault.Failed.Errorf("boot-unusable", "%w: run osupgrade repair", err)
		default:
			// GRUB finds nothing there either, and goes by the deployments alone.
			h.boot, h.faults = os.DevNull, []error{fmt.Errorf("the boot partition is damaged: %w: run osupgrade repair", err)}
		}
	}
	h.grub = bootloader.At(h.boot)
	return nil
}

// Layout says where deployments live.
type Layout string

// The layouts.
const (
	AB        Layout = "ab"
	Snapshots Layout = "snapshot"
)

func (l Layout) filesystem() string {
	if l == Snapshots {
		return "btrfs"
	}
	return "ext4"
}

func (h *hold) layout() Layout {
	if h.disk == nil {
		// Without the right to read the disk, the places tell.
		if d := h.Current(); d != nil && strings.Contains(d.Place, "/") {
			return Snapshots
		}
	} else if _, ok := h.disk.Find(partition.Pool); ok {
		return Snapshots
	}
	return AB
}

// describe names a deployment in a message.
func describe(d *state.Deployment) string {
	if d.Info.Version == "" {
		return fmt.Sprintf("deployment %d", d.Info.ID)
	}
	return fmt.Sprintf("%s (deployment %d)", d.Info.Version, d.Info.ID)
}
