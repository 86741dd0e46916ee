package unpack

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"

	"github.com/osupgrade/osupgrade/internal/beneath"
	"github.com/osupgrade/osupgrade/internal/fileindex"
	"github.com/osupgrade/osupgrade/internal/text"
)

// maxHeads bounds what a Scan keeps of all files together.
const maxHeads = 256 << 20

// Scan reads the layers through and verifies them as Extract does, but writes
// nothing and needs no privileges. It returns their tree, which implements
// fs.ReadLinkFS, fs.StatFS and fs.ReadDirFS, and in which links resolve as in
// a chroot. A file there has its true size, and reads as its first
// head(path, size) bytes. That path is the one in the layer: a file can end up
// elsewhere, through a link in it or a hard link to it. Calls of head do not
// overlap.
func Scan(ctx context.Context, layers []Layer, o Options, head func(path string, size int64) int) (fs.FS, error) {
	o.Index = ""
	j, err := newJob(layers, o)
	if err != nil {
		return nil, err
	}
	defer j.local.close()
	h := &heads{length: head, kept: [][]byte{nil}}
	j.sink = h
	t, err := j.decide(ctx)
	if err != nil {
		return nil, err
	}
	var lacking []*inode
	for _, n := range t.leavesAsListed() {
		if !n.isFile() || n.stored != 0 || h.lengthOf(n) == 0 {
			continue
		}
		err := j.local.supply(n, func(source beneath.File) error { return h.copyIn(ctx, n, source) })
		if errors.Is(err, errDamaged) {
			lacking = append(lacking, n)
		} else if err != nil {
			return nil, err
		}
	}
	if err := j.refetch(ctx, lacking); err != nil {
		return nil, err
	}
	return treeFS{t, h.kept}, nil
}

// leavesAsListed gives all but the directories, with the paths that their layers gave them.
func (t *tree) leavesAsListed() (leaves []*inode) {
	for todo := []*inode{t.root}; len(todo) > 0; todo = todo[1:] {
		for _, d := range todo[0].children {
			if d.isDir() {
				todo = append(todo, d.inode)
			} else if !d.planned {
				d.planned, leaves = true, append(leaves, d.inode)
			}
		}
	}
	return leaves
}

// heads is the sink of a Scan.
type heads struct {
	mu     sync.Mutex
	length func(path string, size int64) int
	kept   [][]byte
	total  int
}

func (h *heads) lengthOf(n *inode) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return int(max(0, min(int64(h.length(n.Path, n.Size)), n.Size, maxHeads+1)))
}

func (h *heads) store(ctx context.Context, n *inode, content io.Reader) (err error) {
	length := h.lengthOf(n)
	var head []byte
	n.Sum, err = fileindex.ReadSum(ctx, content, n.Size, func(piece []byte, _ int64) error {
		head = append(head, piece[:min(len(piece), length-len(head))]...)
		return nil
	})
	if err != nil || length == 0 {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	n.stored, h.kept = uint32(len(h.kept)), append(h.kept, head)
	if h.total += length; h.total > maxHeads {
		return pastLimit("the files that tell what the image is are over %s", text.Bytes(maxHeads))
	}
	return nil
}

func (h *heads) copyIn(ctx context.Context, n *inode, source beneath.File) error {
	found := *n
	if err := h.store(ctx, &found, &localReader{file: source}); err != nil {
		return err
	}
	if found.Sum != n.Sum {
		return errors.Join(errDamaged, h.drop(&found))
	}
	n.stored = found.stored
	return nil
}

func (h *heads) drop(n *inode) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.total -= len(h.kept[n.stored])
	h.kept[n.stored] = nil
	return nil
}
