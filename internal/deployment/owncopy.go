package deployment

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// copyOwn puts a copy of the program in the tree, and gives its sum.
func (t *tree) copyOwn(binary, parent string) (sum fileindex.Sum, err error) {
	if sum, ok := t.shareParents(binary, parent); ok {
		return sum, nil
	}
	if err := os.RemoveAll(t.path(Binary)); err != nil {
		return sum, err
	}
	err = t.createBinary(binary, func(to, from *os.File) error {
		info, err := from.Stat()
		if err != nil {
			return err
		}
		sum, err = fileindex.ReadSum(context.Background(), from, info.Size(), func(piece []byte, offset int64) error {
			// Only a hint, so that the disk works meanwhile.
			const step = 4 << 20
			if offset%step == 0 && offset > 0 {
				_ = unix.SyncFileRange(int(to.Fd()), offset-step, step, unix.SYNC_FILE_RANGE_WRITE)
			}
			_, err := to.Write(piece)
			return err
		})
		return err
	})
	return sum, err
}

// shareParents takes the parent's copy if that is the same program, since on btrfs that shares its extents.
func (t *tree) shareParents(binary, parent string) (_ fileindex.Sum, ok bool) {
	if parent == "" {
		return fileindex.Sum{}, false
	}
	var own footprint.File
	var parents fileindex.Sum
	var reading errgroup.Group
	reading.Go(func() (err error) { own, err = OwnBinary(context.Background(), binary); return err })
	reading.Go(func() error {
		return fileindex.Files.Read(filepath.Join(parent, Index), func(e fileindex.Entry) error {
			if e.Path == Binary {
				parents = e.Sum
			}
			return nil
		})
	})
	if reading.Wait() != nil || parents != own.Sum {
		return fileindex.Sum{}, false
	}
	err := t.createBinary(filepath.Join(parent, Binary), func(to, from *os.File) error {
		_, err := io.Copy(to, from)
		return err
	})
	return own.Sum, err == nil
}

func (t *tree) createBinary(source string, fill func(to, from *os.File) error) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(t.path(Binary), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	if err = fill(to, from); err == nil {
		err = to.Chmod(0o755)
	}
	return errors.Join(err, to.Close())
}
