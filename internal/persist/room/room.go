// Package room checks that the data partition has space for a deployment's first boot.
package room

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// least is the free space that any first boot needs, however small its /etc.
var least = footprint.Usage{Bytes: 32 << 20, Inodes: 4096}

// Check fails unless a first boot would find space for a small /etc.
func Check(data persist.Dir) error {
	// The partition of an offline disk may be mounted read-only on purpose.
	if data == live.Data {
		if err := live.Writable(string(data)); err != nil {
			return fmt.Errorf("the data partition cannot be written (%w): reboot to have it checked", err)
		}
	}
	return checkFree(data, least, footprint.Usage{})
}

// CheckForImage fails unless a first boot would find space for the image's /etc, for what the
// node has added to the parent's, and for the image's new files in the shared directories.
// It counts on the spool and the /etc of each retired deployment being deleted before then.
func CheckForImage(data persist.Dir, etc footprint.Files, shared footprint.Usage, parent int, retired []int) (err error) {
	used := func(dir string) footprint.Usage {
		files, readErr := footprint.Read(dir)
		err = cmp.Or(err, readErr)
		return files.OnExt4()
	}
	// The image's /etc is stored twice: as the image has it, and merged.
	one, mine, base := etc.OnExt4(), used(data.Etc(parent)), used(data.Deployment(parent).Path(persist.ImageEtc))
	added := footprint.Usage{Bytes: max(0, mine.Bytes-base.Bytes), Inodes: max(0, mine.Inodes-base.Inodes)}
	freed := used(data.Spool())
	for _, id := range retired {
		freed = freed.Plus(used(string(data.Deployment(id))))
	}
	if err != nil {
		return err
	}
	// The rest of the boot writes too.
	spare := footprint.Usage{Bytes: 4 << 20, Inodes: 256}
	return checkFree(data, one.Plus(one).Plus(added).Plus(shared).Plus(spare), freed)
}

// NewShared estimates the space that a tree's files will take in the shared directories. It counts
// the files that the node lacks, and outside /var also those whose size differs from the node's.
func NewShared(data persist.Dir, tree fs.FS, shared []deployment.Persistent) (footprint.Usage, error) {
	// The partition only grows to its full size at the node's first boot.
	if _, err := os.Lstat(data.Path(persist.SharedDirs)); err != nil {
		return footprint.Usage{}, fault.OnlyIO(err)
	}
	var files footprint.Files
	for _, p := range shared {
		err := fs.WalkDir(tree, p.At[1:], func(name string, entry fs.DirEntry, err error) error {
			name = p.Name + strings.TrimPrefix("/"+name, p.At)
			if err != nil || !entry.Type().IsRegular() || subpath.Within(name, merge.PackageDatabases...) {
				return fault.OnlyIO(err)
			}
			info, err := entry.Info()
			if err != nil {
				return err
			}
			if mine, err := os.Lstat(data.State(name)); err != nil || p.Name != "/var" && mine.Size() != info.Size() {
				files = append(files, footprint.File{Path: name[1:], Type: fileindex.File, Size: info.Size()})
			}
			return nil
		})
		if err != nil {
			return footprint.Usage{}, err
		}
	}
	return files.OnExt4(), nil
}

func checkFree(data persist.Dir, need, freed footprint.Usage) error {
	free, _, err := footprint.Free(string(data))
	if err != nil {
		return err
	}
	if free = free.Plus(freed); !need.Within(free) {
		return fault.Failed.Errorf(reason.DataFull, "the data partition is full: it has %s free, and a new system needs %s; make room under /var", free, need)
	}
	return nil
}
