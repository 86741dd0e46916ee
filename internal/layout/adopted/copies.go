package adopted

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// Copy is data that the next boot takes from the old system. No program runs then, on either
// system, so the copy of a database is consistent.
type Copy struct {
	// Path is where the node gets it. Source is its path in Volume, or in the machine's root if that is nil.
	Path   string         `json:"path"`
	Source string         `json:"source"`
	Volume *volume.Volume `json:"volume,omitempty"`
	// Files and Bytes are its size when it was planned.
	Files int            `json:"files"`
	Bytes int64          `json:"bytes"`
	Rest  record.Unknown `json:",embed"`
}

// Allowance is how long the copy may take on a slow disk.
func (c Copy) Allowance() time.Duration {
	const bytesPerSecond, perFile = 2 << 20, 20 * time.Millisecond
	return time.Duration(c.Bytes/bytesPerSecond)*time.Second + time.Duration(c.Files)*perFile
}

type copyList struct {
	Format int            `json:"format"`
	Copies []Copy         `json:"copies"`
	Rest   record.Unknown `json:",embed"`
}

func (s *Survey) planCopy(name string) (Copy, error) {
	c := Copy{Path: name, Source: s.resolve(name)}
	full := filepath.Join(s.RootDir, c.Source)
	eachFile(full, func(_ string, info fs.FileInfo) { c.Files, c.Bytes = c.Files+1, c.Bytes+info.Size() })
	between, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !subpath.Within(full, m.Mountpoint) || subpath.Within(s.RootDir, m.Mountpoint), false
	})
	if err != nil || len(between) == 0 {
		return c, err
	}
	at, err := volume.At(full)
	if err == nil && at.Unsupported != "" {
		err = errors.New("it is on " + at.Unsupported)
	}
	if err != nil {
		return c, fault.Usage.Errorf(reason.Usage, "--carry: a boot could not read %s before systemd starts (%w): use --share", name, err)
	}
	c.Volume, c.Source = &at.Volume, path.Join("/", strings.TrimPrefix(full, at.Point))
	return c, nil
}

// sizeOfCopies counts each file in whole blocks. It does not read the files again, since a running database deletes some at any time.
func (c choices) sizeOfCopies() (need footprint.Usage) {
	const block = 4096
	for _, copied := range c.copies {
		need = need.Plus(footprint.Usage{Bytes: copied.Bytes + int64(copied.Files)*block, Inodes: int64(copied.Files)})
	}
	return need
}

// saveCopies makes the directories above each copy, and has the next boot make these copies and no others.
func (s *Survey) saveCopies(copies []Copy) error {
	for _, c := range copies {
		if err := s.makeEmpty(path.Dir(c.Path), s.RootDir); err != nil {
			return err
		}
	}
	return SaveCopies(s.Data(), copies)
}

// makeEmpty gives the shared directories one that they lack, with the owner and the permissions that it has below root.
func (s *Survey) makeEmpty(dir, root string) error {
	if dir == "/" {
		return os.MkdirAll(s.Data().State(""), 0o755)
	}
	if _, err := os.Lstat(s.Data().State(dir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.makeEmpty(path.Dir(dir), root); err != nil {
		return err
	}
	if info, err := os.Lstat(filepath.Join(root, dir)); err != nil || !info.IsDir() {
		return os.Mkdir(s.Data().State(dir), 0o755)
	}
	return merge.TransplantEmpty(s.Data().State(path.Dir(dir)), filepath.Join(root, path.Dir(dir)), path.Base(dir))
}

// SaveCopies records what is still to be copied.
func SaveCopies(data persist.Dir, copies []Copy) error {
	file := data.Path(persist.PendingCopies)
	if len(copies) > 0 {
		return record.Save(file, copyList{Format: record.Format, Copies: copies})
	}
	if err := os.RemoveAll(file); err != nil {
		return err
	}
	return record.SyncFS(string(data))
}

// PendingCopies lists what the next boot is to copy.
func PendingCopies(data persist.Dir) ([]Copy, error) {
	list, err := record.Load[copyList](data.Path(persist.PendingCopies))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return list.Copies, err
}

// MakeCopies makes the pending copies. Each is all or nothing, and sets aside what the node had at its path.
// open gives the directory at which a copy's volume can be read, and how to let go of that.
func MakeCopies(data persist.Dir, open func(Copy) (dir string, release func(), err error)) error {
	copies, err := PendingCopies(data)
	for ; err == nil && len(copies) > 0; err = SaveCopies(data, copies) {
		c := copies[0]
		dir, release, err := open(c)
		if err == nil {
			err = persist.AsidesOf(data).Replace(0, c.Path, filepath.Join(dir, c.Source))
			release()
		}
		if err != nil {
			return fmt.Errorf("copy %s from the old system: %w", c.Path, err)
		}
		copies = slices.Delete(copies, 0, 1)
	}
	return err
}
