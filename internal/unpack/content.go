package unpack

import (
	"bytes"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// These limits bound the cost of reading a scanned file beyond the head that was kept.
// Past them, the file appears to end early.
const (
	// MaxRereads is how often a scanned tree reads a layer again.
	MaxRereads     = 4
	maxRefetchSize = maxHeads / 2
)

// scannedContent reads a file of a scanned tree. It uses the head that the scan kept if that is enough, else a
// local copy, and as a last resort reads the layer again.
type scannedContent struct {
	tree *Scanned
	n    *inode
	// whole is nil until more than the head is asked for.
	whole io.ReaderAt
	local beneath.File
}

func (c *scannedContent) head() *bytes.Reader {
	return bytes.NewReader(c.tree.heads.kept[c.n.stored].data)
}

func (c *scannedContent) ReadAt(p []byte, offset int64) (int, error) {
	if head := c.head(); offset+int64(len(p)) <= head.Size() {
		return head.ReadAt(p, offset)
	}
	if c.whole == nil {
		err := c.tree.job.local.tryCopies(c.n, c.useLocal)
		if errors.Is(err, errDamaged) {
			err = c.refetch()
		}
		if err != nil {
			return 0, err
		}
	}
	return c.whole.ReadAt(p, offset)
}

func (c *scannedContent) useLocal(source beneath.File) error {
	if err := checkCopy(c.tree.ctx, c.n, source); err != nil {
		return err
	}
	fd, err := unix.FcntlInt(uintptr(source), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		c.local = beneath.File(fd)
		c.whole = c.local
	}
	return err
}

func (c *scannedContent) refetch() error {
	t, length := c.tree, int(min(c.n.Size, maxRefetchSize))
	if t.refetches < MaxRereads && t.heads.total+length <= maxHeads {
		t.refetches++
		t.heads.keep = Keep{Head: func(string, int64) int { return length }}
		if err := t.job.refetch(t.ctx, []*inode{c.n}); err != nil {
			return err
		}
	}
	c.whole = c.head()
	return nil
}

func (c *scannedContent) Close() error {
	if c.local < 0 {
		return nil
	}
	return c.local.Close()
}
