package boot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

// bindAll hides the image's /etc and shared directories behind the node's.
func (b *boot) bindAll() error {
	shared, err := b.info.Persistent(string(b.root))
	if err != nil {
		return err
	}
	databases, err := b.openPackageDatabases()
	warn("open the package database", err)
	b.planned = findMountPoints(b.data.Etc(b.id), string(b.root))
	for _, p := range shared {
		_, err := os.Stat(b.data.State(p.Name))
		switch {
		case p.Name == "/var": // nothing works without it
		case slices.Contains(b.planned.own, p.Name), slices.Contains(b.planned.own, p.At):
			continue
		case errors.Is(err, fs.ErrNotExist):
			logrus.Warnf("%s stays read-only, since the data partition has no copy of it", p.Name)
			continue
		}
		// A link may lead into a directory that was mounted just now.
		if err := bindDir(b.mounter, b.data.State(p.Name), b.root.path(p.At)); err != nil {
			return err
		}
		b.shared = append(b.shared, p)
	}
	warn("mount the package database", b.bindPackageDatabases(databases))
	b.mountScratch("/tmp", "mode=1777")
	// systemd and administrators make mount points in these, so they must be writable.
	for _, dir := range []string{"/mnt", "/media"} {
		if entries, err := os.ReadDir(b.root.path(dir)); err == nil && len(entries) == 0 && !slices.Contains(b.planned.all, dir) {
			b.mountScratch(dir, "mode=755,size=1m")
		}
	}
	if err := bind(b.mounter, b.data.Etc(b.id), b.root.path("/etc")); err != nil {
		return err
	}
	warn("make the manual pages writable", b.overlayManPages())
	return nil
}

// mountScratch puts memory on a directory that cannot be written.
func (b *boot) mountScratch(name, options string) {
	if dir, err := deployment.Resolve(string(b.root), name); err == nil && unix.Access(b.root.path(dir), unix.W_OK) != nil {
		warn("mount "+name, b.mounter.Mount("tmpfs", b.root.path(dir), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options))
	}
}

// releaseTmp unmounts our /tmp if the node mounts one of its own. The stages have needed ours until now.
func (b *boot) releaseTmp() error {
	if !slices.Contains(b.planned.own, "/tmp") {
		return nil
	}
	// EINVAL says that nothing is mounted there.
	if err := b.mounter.Unmount(b.root.path("/tmp"), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

// openPackageDatabases opens the image's package databases, which the node's /var is about to hide.
func (b *boot) openPackageDatabases() (dirs []*os.File, err error) {
	for _, name := range merge.PackageDatabases {
		info, statErr := os.Lstat(b.root.path(name))
		switch {
		case errors.Is(statErr, fs.ErrNotExist), statErr == nil && info.Mode().IsRegular():
		case statErr != nil:
			err = errors.Join(err, statErr)
		case info.IsDir():
			dir, openErr := os.Open(b.root.path(name))
			if err = errors.Join(err, openErr); openErr == nil {
				dirs = append(dirs, dir)
			}
		default:
			err = errors.Join(err, copyLink(b.root.path(name), b.data.State(name)))
		}
	}
	return dirs, err
}

// copyLink is for a database that is a link into /usr, as rpm's is. It replaces the empty mount point
// that an earlier image may have left.
func copyLink(from, to string) error {
	link, err := os.Readlink(from)
	if err != nil {
		return err
	}
	_ = os.Remove(to)
	return symlink(link, to)
}

func (b *boot) bindPackageDatabases(dirs []*os.File) (err error) {
	for _, dir := range dirs {
		err = errors.Join(err, bindDir(b.mounter, "/proc/self/fd/"+strconv.Itoa(int(dir.Fd())), dir.Name()), dir.Close())
	}
	if alternatives := b.data.State(merge.Alternatives); exists(alternatives) && exists(b.root.path(merge.Alternatives)) {
		err = errors.Join(err, bind(b.mounter, alternatives, b.root.path(merge.Alternatives)))
	}
	return err
}

// overlayManPages lets update-alternatives link and unlink manual pages, until the
// next boot. Where it cannot, it refuses to change the alternative.
func (b *boot) overlayManPages() error {
	pages, upper, work := b.root.path("/usr/share/man"), b.root.path(live.Dir+"/man/upper"), b.root.path(live.Dir+"/man/work")
	if found, _ := filepath.Glob(pages + "/man1/*"); len(found) == 0 || !exists(b.root.path(merge.Alternatives)) {
		return nil
	}
	// Under SELinux an overlay has the rights of whoever mounted it. Before the policy is loaded that is
	// the kernel's domain, which may not be allowed to touch these files.
	if b.loadsPolicy() {
		return nil
	}
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o700)); err != nil {
		return err
	}
	return b.mounter.Mount("overlay", pages, "overlay", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "lowerdir="+pages+",upperdir="+upper+",workdir="+work)
}

// symlink makes the link's directory too.
func symlink(target, name string) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return os.Symlink(target, name)
}

// bindDir makes the mount point too.
func bindDir(m Mounter, source, target string) error {
	if err := m.MakeMountPoint(target); err != nil {
		return err
	}
	return bind(m, source, target)
}

// bind makes the mount private, so that later mounts below target do not show below source.
func bind(m Mounter, source, target string) error {
	if err := m.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return m.Mount("", target, "", unix.MS_PRIVATE, "")
}
