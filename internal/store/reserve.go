package store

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

// Fit takes the files in full, since they are shared only once they are written.
func (d *directory) Fit(files footprint.Files, staying []string) error {
	room, reserve, err := Room(d.Machine.Root)
	need := files.OnExt4()
	if err != nil || need.Within(room) {
		return err
	}
	places, err := d.Places()
	if err != nil {
		return err
	}
	going := slices.DeleteFunc(places, func(place string) bool { return place == OldPlace || slices.Contains(staying, place) })
	freed, err := d.freedWith(going)
	if room = room.Plus(freed); err != nil || need.Within(room) {
		return err
	}
	return d.Full(fmt.Errorf("it needs %s, and there are %s beside a reserve of %s", need, room, text.Bytes(reserve.Bytes)))
}

// freedWith adds up the files that have no name outside these places.
func (d *directory) freedWith(places []string) (freed footprint.Usage, err error) {
	names := map[uint64]uint64{}
	for _, place := range places {
		err := filepath.WalkDir(d.path(place), func(_ string, entry fs.DirEntry, err error) error {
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

func (*directory) Full(why error) error {
	if why == nil {
		return nil
	}
	return fault.Failed.Errorf(reason.NoSpace, "the image does not fit this machine's filesystems: %w; shrink the image, or make room", why)
}

func (d *directory) Findings() []api.Finding {
	room, reserve, err := Room(d.Machine.Root)
	if err == nil && room.Bytes == 0 {
		err = fmt.Errorf("the root filesystem has less free than its reserve of %s", text.Bytes(reserve.Bytes))
	}
	return []api.Finding{finding.Of(finding.Root, err, "the root filesystem has "+text.Bytes(room.Bytes)+" free beside its reserve", "make room, or run osupgrade prune --keep 1")}
}
