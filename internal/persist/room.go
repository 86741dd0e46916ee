package persist

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// leastRoom is what any first boot wants free, however small its /etc.
var leastRoom = footprint.Usage{Bytes: 32 << 20, Inodes: 4096}

// Room returns an error unless a first boot would find space for a small /etc.
func (d Dir) Room() error {
	// Offline, it may well be mounted only to be looked at.
	if d == live.Data {
		if err := live.Writable(string(d)); err != nil {
			return fmt.Errorf("the data partition cannot be written (%w): reboot to have it checked", err)
		}
	}
	return d.roomFor(leastRoom, footprint.Usage{})
}

// RoomFor returns an error unless a first boot would find space for the image's
// /etc, for what the node has added to the parent's, and for shared. By then the spool is
// gone, and so is the /etc of each retired deployment.
func (d Dir) RoomFor(etc footprint.Files, shared footprint.Usage, parent int, retired []int) (err error) {
	used := func(dir string) footprint.Usage {
		files, readErr := footprint.Read(dir)
		err = cmp.Or(err, readErr)
		return files.OnExt4()
	}
	// It is kept twice: as the image has it, and merged.
	one, mine, base := etc.OnExt4(), used(d.Etc(parent)), used(d.Base(parent))
	added := footprint.Usage{Bytes: max(0, mine.Bytes-base.Bytes), Inodes: max(0, mine.Inodes-base.Inodes)}
	freed := used(d.Spool())
	for _, id := range retired {
		freed = freed.Plus(used(d.home(id)))
	}
	if err != nil {
		return err
	}
	// The rest of the boot writes too.
	spare := footprint.Usage{Bytes: 4 << 20, Inodes: 256}
	return d.roomFor(one.Plus(one).Plus(added).Plus(shared).Plus(spare), freed)
}

// NewShared estimates what a tree brings to its shared directories: the files that
// the node lacks, and outside /var those of another size.
func (d Dir) NewShared(tree fs.FS, shared []deployment.Persistent) (footprint.Usage, error) {
	// Before its first boot, the partition has yet to grow.
	if _, err := os.Lstat(d.State("")); err != nil {
		return footprint.Usage{}, onlyIO(err)
	}
	var files footprint.Files
	for _, p := range shared {
		err := fs.WalkDir(tree, p.At[1:], func(name string, entry fs.DirEntry, err error) error {
			name = p.Name + strings.TrimPrefix("/"+name, p.At)
			if err != nil || !entry.Type().IsRegular() || slices.ContainsFunc(merge.PackageDatabases, func(db string) bool { return fileindex.Under(name, db) }) {
				return onlyIO(err)
			}
			info, err := entry.Info()
			if err != nil {
				return err
			}
			if mine, err := os.Lstat(d.State(name)); err != nil || p.Name != "/var" && mine.Size() != info.Size() {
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

func (d Dir) roomFor(need, freed footprint.Usage) error {
	free, _, err := footprint.Free(string(d))
	if err != nil {
		return err
	}
	if free = free.Plus(freed); !need.Within(free) {
		return fault.Failed.Errorf(reason.DataFull, "the data partition is full: it has %s free, and a new system needs %s; make room under /var", free, need)
	}
	return nil
}
