package boot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist/etcmerge"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
)

// These describe the image, so they follow it although they are under /var.
var packageDatabases = []string{"lib/dpkg", "lib/rpm", "lib/pacman", "db/pkg"}

// mountState gives the system its /etc and its shared directories.
func (b *boot) mountState(ctx context.Context) error {
	if err := mountDisk(ctx); err != nil {
		return err
	}
	return b.bindState()
}

// degrade keeps the node reachable, with its state in memory.
func (b *boot) degrade(cause error) {
	logrus.Errorf("running DEGRADED, with /etc and /var in memory: %v", cause)
	b.facts.Degraded = cause.Error()
	if live.Mounted(live.Data) {
		warn("the data partition", unix.Unmount(live.Data, unix.MNT_DETACH))
	}
	if err := mount("tmpfs", live.Data, "tmpfs", 0, "mode=700"); err != nil {
		logrus.Error(err)
		return
	}
	warn("the state in memory", b.bindState())
}

// bindState prepares all before it mounts anything, since the mounts hide the
// image's own directories.
func (b *boot) bindState() (err error) {
	if b.data.Has(b.info.Parent) {
		// The parent may never have booted, and a fallback must be the same machine.
		warn("the machine id", ensureMachineID(b.data.Etc(b.info.Parent)))
	}
	if b.conflicts, err = b.data.Ensure(b.ID, b.info.Parent, "/etc", live.Boot); err != nil {
		return err
	}
	for _, conflict := range b.conflicts {
		logrus.Infof("/etc/%s was changed both here and in the image: this node's version stays", conflict)
	}
	warn("the machine id", ensureMachineID(b.data.Etc(b.ID)))
	warn("the SSH host keys", removeEmptyHostKeys(b.data.Etc(b.ID)))
	shared, err := b.info.Persistent("/")
	if err != nil {
		return err
	}
	// A good deployment is better off with a full data partition than without it.
	if err := b.populate(shared); err != nil && b.Trial {
		return err
	} else if err != nil {
		logrus.Warn(err)
	}
	warn("the package database", b.bindPackageDatabases())
	for _, p := range shared {
		// A link may lead into a directory that was mounted just now.
		if err := bindDir(b.data.State(p.Name), p.At); err != nil {
			return err
		}
	}
	if tmp, err := deployment.Resolve("/", "/tmp"); err == nil && unix.Access(tmp, unix.W_OK) != nil {
		warn("/tmp", mount("tmpfs", tmp, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777"))
	}
	return bind(b.data.Etc(b.ID), "/etc")
}

// populate adds the image's new paths once, so that what is deleted stays so.
func (b *boot) populate(shared []deployment.Persistent) error {
	marker := b.data.Populated(b.ID)
	if _, err := os.Stat(marker); err == nil && !slices.ContainsFunc(shared, b.lacks) {
		return nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, p := range shared {
		var skip []string
		if p.Name == "/var" {
			skip = packageDatabases
		}
		if err := etcmerge.AddMissing(b.data.State(p.Name), p.At, skip...); err != nil {
			return fmt.Errorf("add the image's new paths to %s: %w", p.Name, err)
		}
	}
	if err := b.data.Sync(); err != nil {
		return err
	}
	return os.WriteFile(marker, nil, 0o644)
}

func (b *boot) lacks(p deployment.Persistent) bool {
	_, err := os.Stat(b.data.State(p.Name))
	return errors.Is(err, fs.ErrNotExist)
}

func (b *boot) bindPackageDatabases() (err error) {
	for _, name := range packageDatabases {
		err = errors.Join(err, bindPackageDatabase(filepath.Join("/var", name), filepath.Join(b.data.State("/var"), name)))
	}
	return err
}

func bindPackageDatabase(source, target string) error {
	info, err := os.Lstat(source)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.Mode().IsRegular():
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return bindDir(source, target)
	}
	// A link into /usr, as rpm has. What is left there is an empty mount point.
	link, err := os.Readlink(source)
	if err != nil {
		return err
	}
	_ = os.Remove(target)
	return symlink(link, target)
}

// symlink makes the link's directory too.
func symlink(target, name string) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return os.Symlink(target, name)
}

// bindDir makes the mount point too.
func bindDir(source, target string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	return bind(source, target)
}

func bind(source, target string) error {
	return mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

// ensureMachineID also keeps systemd from taking this for a first boot, at
// which it may wait for somebody at the console.
func ensureMachineID(etc string) error {
	path := filepath.Join(etc, "machine-id")
	if id, err := os.ReadFile(path); len(id) >= 32 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return record.WriteFile(path, fmt.Appendf(nil, "%x\n", id), 0o444)
}

// removeEmptyHostKeys lets the keys be made again. ssh-keygen does not flush, so
// a power cut at the first boot can leave files that would lock everybody out.
func removeEmptyHostKeys(etc string) error {
	keys, err := filepath.Glob(filepath.Join(etc, "ssh/ssh_host_*_key"))
	for _, key := range keys {
		if info, statErr := os.Lstat(key); statErr == nil && info.Mode().IsRegular() && info.Size() == 0 {
			err = errors.Join(err, os.Remove(key))
		}
	}
	return err
}
