package boot

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// mountKernelFilesystems adds what the initramfs did not hand over.
func mountKernelFilesystems() (err error) {
	var root unix.Stat_t
	if err := unix.Stat("/", &root); err != nil {
		return err
	}
	for _, m := range []struct{ dir, kind, options string }{
		{"/proc", "proc", ""}, {"/sys", "sysfs", ""}, {"/dev", "devtmpfs", "mode=755"}, {"/run", "tmpfs", "mode=755,size=20%"},
	} {
		var st unix.Stat_t
		if unix.Stat(m.dir, &st) == nil && st.Dev == root.Dev {
			err = errors.Join(err, mount(m.kind, m.dir, m.kind, unix.MS_NOSUID, m.options))
		}
	}
	return err
}

// mountDisk mounts boot and data from the disk that holds the root filesystem.
func mountDisk(ctx context.Context) (err error) {
	path, err := partition.Booted()
	if err != nil {
		return err
	}
	disk, err := partition.Open(path, partition.Online)
	if err != nil {
		return err
	}
	defer func() { warn(path, disk.Close()) }()
	if clones := machine.CheckClones(disk); clones != nil {
		warn("the boot partition", attach(disk, partition.Boot, live.Boot, false))
		return clones
	}
	warn("the boot partition", check(ctx, disk, partition.Boot))
	warn("the boot partition", attach(disk, partition.Boot, live.Boot, true))
	if err := check(ctx, disk, partition.Data); partition.CheckGaveUp(err) {
		// e2fsck names the node's files, and this error is shown to any user and to the cluster.
		logrus.Error(err)
		return fault.WithOutput(errors.New("the data partition is corrupt: the kernel's log has what e2fsck found"), err.Error())
	} else if err != nil {
		return fmt.Errorf("the data partition is corrupt: %w", err)
	}
	if err := attach(disk, partition.Data, live.Data, true); err != nil {
		return err
	}
	warn("growing the data partition", disk.GrowData(live.Data))
	return nil
}

func check(ctx context.Context, disk *partition.Disk, name partition.Name) error {
	mended, err := disk.MendSuperblock(ctx, name)
	if mended {
		logrus.Info(machine.MendedSuperblock(name))
	} else if err == nil {
		err = disk.Check(ctx, name, false)
	}
	if fault.Has(err, reason.MissingTool) {
		logrus.Warn(err)
		return nil
	}
	return err
}

func attach(disk *partition.Disk, name partition.Name, dir string, writable bool) error {
	m, err := disk.Mount(name, writable)
	if err != nil {
		return err
	}
	return errors.Join(m.Attach(dir), m.Close())
}

func mount(source, dir, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, dir, kind, flags, options); err != nil {
		return &os.PathError{Op: "mount", Path: dir, Err: err}
	}
	return nil
}
