package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/live"
)

// On an adopted machine the kernel starts this program inside a tree on the machine's own root.
var inTree = regexp.MustCompile(`^(/` + layout.AdoptedTrees + `/\d+)` + regexp.QuoteMeta(self) + `$`)

// enterTree makes the tree a read-only root, and moves the machine's own to live.MachineRoot.
func enterTree(tree string) error {
	// The kernel moves no mount whose parent is shared.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	// If the record cannot be read, or the root stays read-only, the node runs degraded.
	r, _ := adopted.Load("/")
	if mount("", "/", "", unix.MS_REMOUNT, strings.Join(r.RootOptions, ",")) != nil {
		warn("make the root filesystem writable", mount("", "/", "", unix.MS_REMOUNT, ""))
	}
	if err := mount(tree, tree, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := mount("", tree, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if err := os.MkdirAll(live.Dir, 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(live.MachineRoot, 0o700); err != nil {
		return err
	}
	for _, dir := range []string{"/dev", "/proc", "/sys", "/run"} {
		if err := mount(dir, tree+dir, "", unix.MS_MOVE, ""); err != nil {
			return err
		}
	}
	if err := unix.PivotRoot(tree, tree+live.MachineRoot); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return os.Chdir("/")
}

// adoptedDisk is the Disk of an adopted machine, after enterTree. It is only for Dispatch.
type adoptedDisk struct{}

func (adoptedDisk) Mount(ctx context.Context, bootDir, dataDir string) error {
	r, err := adopted.Load(live.MachineRoot)
	if err != nil {
		return err
	}
	m := adopted.Layout{Record: r, RootDir: live.MachineRoot, BootDir: live.MachineRoot + "/boot", ESPDir: filepath.Join(live.MachineRoot, adopted.NodeESP)}
	warn("mount the machine's /boot", mountBoot(ctx, m, bootDir))
	// If systemd unmounted this one, nothing would leave the filesystem clean at shutdown.
	warn("keep the machine's root mounted at shutdown", root("/").writeUnit("run-osupgrade-machine-root.mount.d/osupgrade.conf", "[Unit]\nDefaultDependencies=no\n"))
	if err := os.MkdirAll(string(m.Data()), 0o700); err != nil {
		return err
	}
	if err := live.Writable(string(m.Data())); err != nil {
		return fmt.Errorf("the root filesystem takes no writes: %w", err)
	}
	return bind(linux{}, string(m.Data()), dataDir)
}

func mountBoot(ctx context.Context, m adopted.Layout, bootDir string) error {
	if err := errors.Join(attachVolume(ctx, m.Boot, m.BootDir), attachVolume(ctx, m.ESP, m.ESPDir)); err != nil {
		return err
	}
	// If this directory was lost, osupgrade repair fills it again.
	if err := os.MkdirAll(string(m.Records()), 0o755); err != nil {
		return err
	}
	if err := bind(linux{}, string(m.Records()), bootDir); err != nil || m.ESP == nil {
		return err
	}
	return bindDir(linux{}, m.Counter()+"/grub", bootDir+"/grub")
}

// attachVolume waits for a device that the kernel finds later than the root's.
func attachVolume(ctx context.Context, v *volume.Volume, dir string) error {
	if v == nil {
		return nil
	}
	device, err := volume.Attached().Find(*v)
	for start := time.Now(); errors.Is(err, volume.ErrMissing) && time.Since(start) < 30*time.Second; time.Sleep(250 * time.Millisecond) {
		device, err = volume.Attached().Find(*v)
	}
	if err != nil {
		return err
	}
	if v.Type == "ext4" {
		// An exit code below 4 says that e2fsck has repaired all that it found.
		_, err := tool.E2fsck.Run(ctx, "-p", device.Path)
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() >= 4 {
			warn(dir, err)
		}
	}
	handle, err := device.Mount(volume.Write)
	if err != nil {
		return err
	}
	defer handle.Close()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(int(handle.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// finishUndo is the last program of a node whose adoption is undone. It then reboots, halts or
// powers off, as systemd was asked to.
func finishUndo(verb string) {
	logrus.Warn("removing osupgrade's files from this machine")
	warn("osupgrade adopt --undo has to be run again on the old system", adopted.RemoveNow())
	unix.Sync()
	if command, ok := map[string]int{"poweroff": unix.LINUX_REBOOT_CMD_POWER_OFF, "halt": unix.LINUX_REBOOT_CMD_HALT}[verb]; ok {
		warn(verb, unix.Reboot(command))
	}
	forceReboot()
}
