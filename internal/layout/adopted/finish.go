package adopted

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/inventory"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// deletionsFile lets an interrupted Finish go on after the package database is gone.
const deletionsFile = Ours + "/finish.json"

// Deletions lists the old system's own files, by absolute paths with no links in them.
type Deletions struct {
	Format int      `json:"format"`
	Files  []string `json:"files"`
	// Dirs go only if they end up empty.
	Dirs []string `json:"dirs"`
}

var (
	// generated are patterns for what a system makes from its packages.
	generated = []string{
		"boot/initrd.img-*", "boot/initrd-*", "boot/initramfs-*.img", "usr/lib/modules/*/modules.*", "lib/modules/*/modules.*",
		"var/cache/apt/*.bin", "var/cache/apt/archives/*.deb", "var/lib/apt/lists/*_*",
	}
	// spared has people's settings, what GRUB reads, and what an initramfs looks for in a root.
	spared = []string{"/etc", "/boot/grub", "/boot/grub2", "/boot/efi", "/efi", "/boot/" + Ours, "/" + Ours, "/usr/lib/os-release", "/dev", "/proc", "/sys", "/run"}
)

// PlanDeletions finds the files that are as the old system's packages brought them. It
// gives the list of an earlier Finish if that was cut short.
func (l *Layout) PlanDeletions(ctx context.Context) (Deletions, error) {
	if l.Finished {
		f, err := record.Load[Deletions](filepath.Join(l.RootDir, deletionsFile))
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return f, err
	}
	owned, err := inventory.ReadPackages(ctx, l.RootDir)
	if err != nil {
		return Deletions{}, err
	}
	keep, files, dirs := slices.Concat(spared, l.Shares, l.inUse()), map[string]bool{}, map[string]bool{}
	consider := func(name string, unchanged func(file string) bool) {
		dir, err := deployment.Resolve(l.RootDir, path.Dir(name))
		name = path.Join(dir, path.Base(name))
		// What is directly in the root is a mount point, or a link that leads to other files.
		if info, statErr := os.Lstat(filepath.Join(l.RootDir, name)); err != nil || statErr != nil || dir == "/" || subpath.Within(name, keep...) {
			return
		} else if info.IsDir() {
			dirs[name] = true
		} else if info.Mode().Type() == fs.ModeSymlink || info.Mode().IsRegular() && unchanged(filepath.Join(l.RootDir, name)) {
			files[name] = true
		}
	}
	for name, shipped := range owned {
		if ctx.Err() != nil {
			return Deletions{}, context.Cause(ctx)
		}
		consider(name, func(file string) bool { return inventory.HasHash(file, shipped.Sum) })
	}
	for i := 0; i < len(generated) && len(owned) > 0; i++ {
		found, _ := fs.Glob(os.DirFS(l.RootDir), generated[i])
		for _, name := range found {
			consider("/"+name, func(string) bool { return true })
		}
	}
	return Deletions{record.Format, slices.Sorted(maps.Keys(files)), slices.Sorted(maps.Keys(dirs))}, nil
}

// inUse lists the old system's directories that are mounted elsewhere on this node.
func (l *Layout) inUse() (dirs []string) {
	mounts, _ := mountinfo.GetMounts(nil) // the record has the shares too
	for _, own := range mounts {
		at, ok := strings.CutPrefix(own.Mountpoint+"/", l.RootDir+"/")
		for _, other := range mounts {
			rest, inside := strings.CutPrefix(other.Root, strings.TrimSuffix(own.Root, "/")+"/")
			if ok && inside && rest != "" && other.Major == own.Major && other.Minor == own.Minor {
				dirs = append(dirs, path.Join("/", at, rest))
			}
		}
	}
	return dirs
}

// Describe says what Finish would delete and what it would leave, by directory.
func (l *Layout) Describe(f Deletions) api.Plan {
	deletes, keeps := tally{}, tally{}
	tops, _ := os.ReadDir(l.RootDir) // then there is nothing to say
	for _, top := range tops {
		if top.Name() == Ours || !top.IsDir() {
			continue
		}
		// A share may be huge, and is listed as one.
		_ = fs.WalkDir(os.DirFS(l.RootDir), top.Name(), func(name string, entry fs.DirEntry, err error) error {
			if name = "/" + name; err != nil || slices.Contains(l.Shares, name) || name == "/boot/"+Ours {
				return fs.SkipDir
			}
			info, err := entry.Info()
			if err != nil || entry.IsDir() {
				return nil
			}
			if _, doomed := slices.BinarySearch(f.Files, name); doomed {
				deletes.add(firstParts(name, 2), info)
			} else if subpath.Within(name, "/var/lib") {
				keeps.add(firstParts(name, 3), info)
			} else if subpath.Within(name, "/etc") {
				keeps.add("/etc", info)
			} else {
				keeps.add(firstParts(name, 2), info)
			}
			return nil
		})
	}
	return api.Plan{OldSystem: l.OldName, Shared: l.Shares, Deletes: deletes.list(), Keeps: keeps.list(), Files: f.Files}
}

// firstParts gives at most n parts of a file's directory.
func firstParts(file string, n int) string {
	parts := strings.Split(path.Dir(file), "/")
	return strings.Join(parts[:min(len(parts), n+1)], "/")
}

// GiveUpOld records that the old system is no longer a fallback. It deletes none of its files.
func (l *Layout) GiveUpOld(f Deletions) error {
	if l.Finished {
		return nil
	}
	if err := record.Save(filepath.Join(l.RootDir, deletionsFile), f); err != nil {
		return err
	}
	l.Finished = true
	return l.save()
}

// Finish deletes the files, once GRUB has no way left to start them.
func (l *Layout) Finish(ctx context.Context, f Deletions) error {
	if err := l.menu().DropOwnEntries(); err != nil {
		return err
	}
	if err := os.RemoveAll(l.oldEntry()); err != nil {
		return err
	}
	if err := record.Checkpoint(l.BootDir); err != nil {
		return err
	}
	// initramfs-tools leaves a separate /usr read-only.
	if usr := filepath.Join(l.RootDir, "usr"); errors.Is(unix.Access(usr, unix.W_OK), unix.EROFS) {
		if err := unix.Mount("", usr, "", unix.MS_REMOUNT, ""); err != nil {
			return &os.PathError{Op: "make writable", Path: usr, Err: err}
		}
	}
	slices.Reverse(f.Dirs)
	for _, name := range slices.Concat(f.Files, f.Dirs) {
		err := os.Remove(filepath.Join(l.RootDir, name))
		if errno, _ := errors.AsType[syscall.Errno](err); err != nil && !slices.Contains(staysQuietly, errno) {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	// The old system may have several filesystems.
	syscall.Sync()
	if err := os.Remove(filepath.Join(l.RootDir, deletionsFile)); err != nil {
		return err
	}
	return record.SyncFS(l.RootDir)
}

// staysQuietly has the errors that Finish ignores: the path is gone, is not empty, is a mount point, or is immutable.
var staysQuietly = []syscall.Errno{syscall.ENOENT, syscall.ENOTEMPTY, syscall.EEXIST, syscall.EBUSY, syscall.EPERM}
