package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/base/tool"
)

// convertedDisk is a virtual disk that is installed as a raw file beside it, and then converted.
// A file of its name is replaced only by a complete one.
type convertedDisk struct {
	NewDisk
	ctx    context.Context // of the installation, which Close is the last step of
	format virtualFormat
	path   string
	// old is the file that is there already, or nil.
	old  fs.FileInfo
	held *lock.Lock
}

// The names are fixed, so that a later run replaces what a killed one has left.
func (c *convertedDisk) raw() string     { return c.path + ".raw.partial" }
func (c *convertedDisk) partial() string { return c.path + ".partial" }

func (plan Plan) prepareConverted(ctx context.Context, format virtualFormat) (_ NewDisk, err error) {
	// Azure takes only whole MiB.
	plan.Size = (cmp.Or(plan.Size, defaultDiskSize) + 1<<20 - 1) &^ (1<<20 - 1)
	if err := format.holds(plan); err != nil {
		return nil, err
	}
	if _, err := tool.QemuImg.Path(); err != nil {
		return nil, fmt.Errorf("%w, or name a raw disk, such as node.img", err)
	}
	c := &convertedDisk{ctx: ctx, format: format}
	if err := c.find(plan.Disk); err != nil {
		return nil, err
	}
	if c.held, err = lock.Await(ctx, c.partial(), 0); err != nil {
		return nil, err
	}
	plan.Disk = c.raw()
	if err := os.Remove(plan.Disk); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, os.Remove(c.partial()), c.held.Release())
	}
	if c.NewDisk, err = plan.prepareRaw(ctx); err != nil {
		return nil, errors.Join(err, c.cleanUp())
	}
	return c, nil
}

func (f virtualFormat) holds(plan Plan) error {
	if plan.Size > f.maxSize || plan.Size < 0 {
		return fault.Usage.Errorf(reason.BadSize, "a %s file holds at most %s: give a smaller --size", f.suffix, text.Bytes(f.maxSize))
	}
	if plan.SectorSize > 512 && !f.anySectors {
		return fault.Usage.Errorf(reason.Usage, "a %s file from qemu-img has sectors of 512 bytes: leave out --sector-size", f.suffix)
	}
	return nil
}

// find makes the path absolute, since qemu-img takes a name with a colon or a leading dash for something else.
func (c *convertedDisk) find(path string) (err error) {
	if os.Geteuid() != 0 {
		return errNeedsRoot
	}
	if c.old, err = os.Stat(path); err == nil {
		path, err = filepath.EvalSymlinks(path)
	} else if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(filepath.Dir(path))
	}
	if err == nil {
		c.path, err = filepath.Abs(path)
	}
	if err != nil {
		return fault.Usage.Errorf(reason.NotADisk, "--disk: %w", err)
	}
	return c.checkUnused()
}

func (c *convertedDisk) checkUnused() error {
	f, err := os.Open(c.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	// QEMU locks bytes of a running guest's images, and so does osupgrade.
	span := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &span); err == nil && span.Type != unix.F_UNLCK {
		return fault.Failed.Errorf(reason.DiskInUse, "%s is in use: a virtual machine or another run has it open; end that first", c.path)
	}
	return nil
}

func (c *convertedDisk) Empty() bool { return c.old == nil || c.old.Size() == 0 }

func (c *convertedDisk) Close(err error) error {
	if err = c.NewDisk.Close(err); err == nil {
		if err = c.convert(); err == nil {
			return errors.Join(os.Remove(c.raw()), c.held.Release())
		}
	}
	return errors.Join(err, c.cleanUp())
}

func (c *convertedDisk) convert() error {
	// qemu-img writes into the file that is there, which a killed run may have left with a wider mode.
	if err := record.MakePrivate(c.partial()); err != nil {
		return err
	}
	args := append([]string{"convert", "-f", "raw"}, c.format.output...)
	if _, err := tool.QemuImg.Run(c.ctx, append(args, c.raw(), c.partial())...); err != nil {
		return fmt.Errorf("%s is not written: %w", c.path, err)
	}
	mode := diskMode()
	if c.old != nil {
		mode &= c.old.Mode()
	}
	if err := errors.Join(os.Chmod(c.partial(), mode), record.Sync(c.partial()), c.checkUnused()); err != nil {
		return err
	}
	if err := os.Rename(c.partial(), c.path); err != nil {
		return err
	}
	return record.Sync(filepath.Dir(c.path))
}

func (c *convertedDisk) cleanUp() error {
	return errors.Join(os.RemoveAll(c.raw()), os.RemoveAll(c.partial()), c.held.Release())
}
