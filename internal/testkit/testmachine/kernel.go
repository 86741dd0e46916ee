package testmachine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/live"
)

// kernel is what init runs on. It mounts nothing and starts no process: the root is a throwaway
// copy of the deployment's tree, and a bind mount is a symbolic link in it.
type kernel struct {
	// Nothing outside dir, the machine's directory, is ever changed.
	dir, root string
	hostname  string
	// degraded is set once init has put memory in place of the data partition.
	degraded bool
}

// startKernel replaces the root of the last boot.
func startKernel(dir, root, tree string, args []string) (*kernel, error) {
	if err := errors.Join(os.RemoveAll(root), linkTree(root, tree)); err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	k := &kernel{dir: dir, root: root, hostname: "(none)"}
	// Whatever the image has in these places, init must find directories of this machine's.
	for _, name := range []string{"proc", "sys", "run"} {
		if err := k.Mount(name, filepath.Join(root, name), "tmpfs", 0, ""); err != nil {
			return nil, err
		}
	}
	return k, os.WriteFile(filepath.Join(root, "proc/cmdline"), []byte(strings.Join(args, " ")+"\n"), 0o444)
}

// linkTree copies the directories, and makes hard links to all else.
func linkTree(to, from string) error {
	return filepath.WalkDir(from, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := to + strings.TrimPrefix(name, from)
		if !entry.IsDir() {
			return os.Link(name, target)
		}
		var st unix.Stat_t
		if err := errors.Join(unix.Lstat(name, &st), os.Mkdir(target, 0o700)); err != nil {
			return err
		}
		return errors.Join(os.Chown(target, int(st.Uid), int(st.Gid)), unix.Chmod(target, st.Mode&0o7777))
	})
}

// checkInside fails for a path that a link of the image leads out of the machine.
func (k *kernel) checkInside(path string) error {
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return k.checkInside(filepath.Dir(path))
	} else if err == nil && !strings.HasPrefix(parent, k.dir+"/") {
		return fmt.Errorf("%s is outside the test's machine", path)
	}
	return err
}

func (k *kernel) MakeMountPoint(dir string) error {
	if err := k.checkInside(dir); err != nil {
		return err
	}
	return os.MkdirAll(dir, 0o755)
}

func (k *kernel) Mount(source, dir, kind string, flags uintptr, _ string) error {
	if err := k.checkInside(dir); err != nil {
		return err
	}
	// What is below an earlier mount belongs to the node, and cannot be hidden without deleting it.
	// The same goes for a mount that only changes another.
	if parent, err := filepath.EvalSymlinks(filepath.Dir(dir)); err != nil {
		return err
	} else if !strings.HasPrefix(parent+"/", filepath.Join(k.dir, filepath.Base(k.root))+"/") || source == "" {
		return nil
	}
	switch {
	case flags&unix.MS_BIND != 0:
		return errors.Join(os.RemoveAll(dir), os.Symlink(source, dir))
	case kind == "tmpfs":
		k.degraded = k.degraded || dir == filepath.Join(k.root, live.Data)
		return errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755))
	}
	return unix.ENODEV
}

// Unmount says that nothing is mounted there. Init unmounts only what it needs no longer.
func (*kernel) Unmount(string, int) error { return unix.EINVAL }

func (k *kernel) Hostname() (string, error) { return k.hostname, nil }

func (k *kernel) SetHostname(name string) error {
	k.hostname = name
	return nil
}

// Run fails as the programs of a test image do, which are only headers.
func (*kernel) Run(*exec.Cmd) error { return unix.ENOEXEC }

// StartGuard starts none, since no boot of a Machine hangs. Its pid is above the kernel's limit.
func (*kernel) StartGuard() (int, io.Writer, error) { return 1 << 30, io.Discard, nil }

// directories is a boot.Disk whose partitions are plain directories.
type directories struct {
	k          *kernel
	boot, data string
}

func (k *kernel) disk(boot, data string) directories { return directories{k, boot, data} }

func (d directories) Mount(_ context.Context, bootDir, dataDir string) error {
	return errors.Join(d.k.Mount(d.boot, bootDir, "", unix.MS_BIND, ""), d.k.Mount(d.data, dataDir, "", unix.MS_BIND, ""))
}
