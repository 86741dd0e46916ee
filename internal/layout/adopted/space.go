package adopted

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Room gives what the root filesystem of an adopted machine can spare, and the reserve that it
// keeps beside that: a twentieth of its size, between 256 MiB and 4 GiB.
func Room(root string) (room, reserve footprint.Usage, err error) {
	free, size, err := footprint.Free(root)
	reserve = footprint.Usage{Bytes: min(max(size/20, 256<<20), 4<<30), Inodes: 8192}
	return footprint.Usage{Bytes: max(0, free.Bytes-reserve.Bytes), Inodes: max(0, free.Inodes-reserve.Inodes)}, reserve, err
}

// space is what the root filesystem can spare for the store.
type space struct{ store store }

func (s space) Limits() layout.Limits {
	return layout.Limits{Filesystem: s.store.l.Root.Type, Capacity: layout.Unlimited, SharesSpace: true}
}

// Fit counts the files in full, since they are linked to the parent's only after they are written.
func (s space) Fit(files footprint.Files, staying []string) error {
	room, reserve, err := Room(s.store.l.RootDir)
	need := files.OnExt4()
	if err != nil || need.Within(room) {
		return err
	}
	places, err := s.store.Places()
	if err != nil {
		return err
	}
	going := slices.DeleteFunc(places, func(place string) bool { return slices.Contains(staying, place) })
	freed, err := s.freedWith(going)
	if room = room.Plus(freed); err != nil || need.Within(room) {
		return err
	}
	return s.Full(fmt.Errorf("it needs %s, and there are %s beside a reserve of %s", need, room, text.Bytes(reserve.Bytes)))
}

// freedWith adds up the files that have no name outside these places.
func (s space) freedWith(places []string) (freed footprint.Usage, err error) {
	names := map[uint64]uint64{}
	for _, place := range places {
		err := filepath.WalkDir(s.store.path(place), func(_ string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			info, err := entry.Info()
			if err != nil {
				return err
			}
			st := info.Sys().(*syscall.Stat_t)
			if names[st.Ino]++; entry.IsDir() || names[st.Ino] == uint64(st.Nlink) { //nolint:unconvert // it is smaller on arm64
				freed = freed.Plus(footprint.Usage{Bytes: st.Blocks * 512, Inodes: 1})
			}
			return nil
		})
		if err != nil {
			return freed, err
		}
	}
	return freed, nil
}

func (space) Full(why error) error {
	if why == nil {
		return nil
	}
	return fault.Failed.Errorf(reason.NoSpace, "the image does not fit this machine's filesystems: %w; shrink the image, or make room", why)
}

func (l *Layout) checkRoom() []api.Finding {
	room, reserve, err := Room(l.RootDir)
	if err == nil && room.Bytes == 0 {
		err = fmt.Errorf("the root filesystem has less free than its reserve of %s", text.Bytes(reserve.Bytes))
	}
	return []api.Finding{finding.Of(finding.Root, err, "the root filesystem has "+text.Bytes(room.Bytes)+" free beside its reserve", "make room, or run osupgrade prune --keep 1")}
}
