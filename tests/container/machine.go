package container

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
	"github.com/osupgrade/osupgrade/internal/testkit/testgrub"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// machine is what PID 1 is told of its hardware.
type machine struct {
	Devices []device
	// Images is the lab's directory, which the node has at the same path. Scratch is an empty one.
	Images, Scratch string
	Hangs, SELinux  bool
	HostNamespaces  []string
}

func namespaces() (ids []string, err error) {
	for _, kind := range []string{"mnt", "uts", "net", "ipc", "pid"} {
		id, err := os.Readlink("/proc/self/ns/" + kind)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// leaveHost builds a root in memory, as an initramfs has, and lets go of every mount of the host's.
func (m machine) leaveHost() error {
	own, err := namespaces()
	if err != nil || len(m.HostNamespaces) != len(own) || slices.ContainsFunc(own, func(id string) bool { return slices.Contains(m.HostNamespaces, id) }) {
		return errors.Join(errors.New("this process shares a namespace with the host"), err)
	}
	unix.Umask(0o022)
	root := m.Scratch
	return inOrder(
		func() error { return mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		func() error { return mountMemory(root) },
		func() error {
			return errors.Join(mountMemory(root+"/dev"), mountMemory(root+"/sys"), mountMemory(root+"/run"))
		},
		func() error { return m.addDevices(root) },
		func() error { return mountAt(m.Images, root+m.Images, "", unix.MS_BIND, "") },
		func() error { return mountProc(root) },
		func() error { return unix.Sethostname([]byte("(none)")) },
		func() error { return pivotRoot(root) },
	)
}

// addDevices fills /dev and /sys, with no device of the host's but the node's own disks.
func (m machine) addDevices(root string) (err error) {
	for name, minor := range map[string]uint32{"null": 3, "zero": 5, "random": 8, "urandom": 9} {
		node := root + "/dev/" + name
		err = errors.Join(err, unix.Mknod(node, unix.S_IFCHR, int(unix.Mkdev(1, minor))), os.Chmod(node, 0o666))
	}
	err = errors.Join(err, os.MkdirAll(root+"/sys/dev/block", 0o755), os.MkdirAll(root+"/sys/block", 0o755))
	if m.SELinux {
		err = errors.Join(err, os.MkdirAll(root+"/sys/fs/selinux", 0o755))
	}
	for _, d := range m.Devices {
		name, dir := filepath.Base(d.Sysfs), "/sys/devices/"+d.Sysfs
		err = errors.Join(err, unix.Mknod(root+"/dev/"+name, unix.S_IFBLK|0o600, int(unix.Mkdev(d.Major, d.Minor))),
			writeFiles(root+dir, d.Attributes), os.Symlink(dir, fmt.Sprintf("%s/sys/dev/block/%d:%d", root, d.Major, d.Minor)))
		if name == d.Sysfs {
			err = errors.Join(err, os.Symlink(dir, root+"/sys/block/"+name))
		}
	}
	return err
}

// mountProc gives a /proc that cannot be written, with plain files in place of the kernel's settings.
func mountProc(root string) error {
	proc := root + "/proc"
	return inOrder(
		func() error { return mountAt("proc", proc, "proc", unix.MS_RDONLY, "") },
		func() error { return mountMemory(proc + "/sys") },
		func() error { return writeFiles(proc+"/sys/kernel/random", map[string]string{"boot_id": newBootID()}) },
		func() error {
			return writeFiles(proc+"/sys/net/ipv4", map[string]string{"ip_local_port_range": "32768\t60999\n"})
		},
	)
}

func newBootID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return fmt.Sprintf("%x-%x-%x-%x-%x\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// runGRUB mounts the first disk's deployments, and chooses one.
func runGRUB() (testgrub.Choice, error) {
	if err := mountAt("/dev/vda3", "/boot", "ext4", unix.MS_RDONLY, ""); err != nil {
		return testgrub.Choice{}, err
	}
	// To mount it for writing is a write already, which GRUB makes only for a trial.
	if order, _ := bootloader.At("/boot").Order(); order.Trial != 0 {
		if err := mount("", "/boot", "", unix.MS_REMOUNT, ""); err != nil {
			return testgrub.Choice{}, err
		}
	}
	var trees []string
	for _, name := range []string{"/vda4", "/vda5"} {
		// An empty slot does not mount.
		if mountAt("/dev"+name, name, "ext4", unix.MS_RDONLY, "") == nil {
			trees = append(trees, name)
		}
	}
	if len(trees) == 0 && mountAt("/dev/vda4", "/pool", "btrfs", unix.MS_RDONLY, "") == nil {
		trees, _ = filepath.Glob("/pool/deployments/*") // the pattern is valid
	}
	choice, err := testgrub.Choose("/boot", trees)
	// The booted system must not find what was read here in the kernel's cache.
	for _, dir := range []string{"/boot", "/vda4", "/vda5", "/pool"} {
		_ = unix.Unmount(dir, 0) // not all are mounted
	}
	return choice, err
}

// switchRoot does what the kernel and the initramfs do before they start init.
func switchRoot(choice testgrub.Choice) error {
	const root = "/sysroot"
	device, kind := "/dev"+choice.Tree, cmdline.Value(choice.Args, "rootfstype")
	if kind == "btrfs" {
		device = "/dev/vda4"
	}
	settings := map[string]string{"panic": "0\n", "softlockup_panic": "0\n", "hardlockup_panic": "0\n"}
	if choice.Trial {
		settings = map[string]string{"panic": "5\n", "softlockup_panic": "1\n", "hardlockup_panic": "1\n"}
	}
	return inOrder(
		func() error { return writeFiles("/proc/sys/kernel", settings) },
		func() error {
			return writeFiles("/", map[string]string{"cmdline": strings.Join(choice.Args, " ") + "\n"})
		},
		func() error { return mount("/cmdline", "/proc/cmdline", "", unix.MS_BIND, "") },
		func() error {
			return mountAt(device, root, kind, unix.MS_RDONLY, cmdline.Value(choice.Args, "rootflags"))
		},
		func() (err error) {
			for _, dir := range []string{"/dev", "/proc", "/sys", "/run"} {
				err = errors.Join(err, mount(dir, root+dir, "", unix.MS_MOVE, ""))
			}
			return err
		},
		func() error { return pivotRoot(root) },
	)
}

// pivotRoot makes dir the root, and unmounts the old one.
func pivotRoot(dir string) error {
	return inOrder(
		func() error { return os.Chdir(dir) },
		func() error { return os.NewSyscallError("pivot_root", unix.PivotRoot(".", ".")) },
		func() error { return os.NewSyscallError("umount", unix.Unmount(".", unix.MNT_DETACH)) },
		func() error { return os.Chdir("/") },
	)
}

func mountMemory(dir string) error { return mountAt("tmpfs", dir, "tmpfs", 0, "mode=755") }

// mountAt makes the mount point too.
func mountAt(source, dir, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return mount(source, dir, kind, flags, options)
}

func mount(source, dir, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, dir, kind, flags, options); err != nil {
		return &os.PathError{Op: "mount", Path: dir, Err: err}
	}
	return nil
}

func writeFiles(dir string, contents map[string]string) error {
	err := os.MkdirAll(dir, 0o755)
	for name, content := range contents {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return err
}

// inOrder takes steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
