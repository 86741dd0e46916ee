package unpack

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// maxHeads bounds what a Scan keeps of all files together.
const maxHeads = 256 << 20

// Keep says what a Scan keeps of each file as it streams by. It is given the path in the layer. The file may
// end up elsewhere, through a link in that path or a hard link to it. Calls do not overlap.
type Keep struct {
	// Head gives the number of bytes to keep from the start of a file.
	Head func(path string, size int64) int
	// Reader, if set, may return a function that is then given all the content.
	// The entry is the one that the file's Sys will give.
	Reader func(*fileindex.Entry) func(io.Reader)
}

// Scan reads and verifies the layers as Extract does, but writes nothing and needs no privileges. If a local
// tree has a layer, Scan reads only its listing. The context must last until the tree is closed.
func Scan(ctx context.Context, layers []Layer, o Options, keep Keep) (_ *Scanned, err error) {
	j, err := newJob(layers, o)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			j.local.close()
		}
	}()
	h := &headStore{keep: keep, kept: make([]head, 1)}
	j.contents, j.listing = h, true
	t, err := j.buildTree(ctx)
	if err != nil {
		return nil, err
	}
	scanned := &Scanned{ctx: ctx, job: j, tree: t, plan: t.plan(), heads: h}
	if o.CheckLocal && o.Intact && len(o.Local) > 0 {
		j.markUnchanged(t, scanned.plan)
	}
	missing, err := j.findMissing(ctx, scanned.plan, h)
	if err != nil {
		return nil, err
	}
	return scanned, j.refetch(ctx, missing)
}

// findMissing lists the files that were not in a stream, and that no local tree has.
func (j *job) findMissing(ctx context.Context, plan *plan, h *headStore) (missing []*inode, _ error) {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(j.budget.readers)
	for _, n := range plan.nonDirs {
		if !n.isFile() || n.Size == 0 || n.stored != 0 {
			continue
		}
		read := checkCopy
		if n.Sparse {
			read = h.copyIn // a listing does not record holes
		} else if (!j.options.CheckLocal || n.unchanged) && len(j.local.copies(n.Size, n.Sum)) > 0 {
			continue
		}
		group.Go(func() error {
			err := j.local.tryCopies(n, func(source beneath.File) error { return read(ctx, n, source) })
			if !errors.Is(err, errDamaged) {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			missing = append(missing, n)
			return nil
		})
	}
	err := group.Wait()
	return missing, err
}

// Unpacked is the file content that the tree holds.
func (t *Scanned) Unpacked() int64 { return t.plan.result(0).Unpacked }

// Files lists what Extract would write, with an index in the directory given.
func (t *Scanned) Files(index string) (files footprint.Files) {
	add := func(path string, n *inode, hardlink bool) {
		files = append(files, footprint.File{
			Path: path, Type: n.Type, Size: info{n: n}.Size(), Holes: t.heads.kept[n.stored].holes,
			Sum: n.Sum, Xattrs: footprint.XattrSize(n.Xattrs), Hardlink: hardlink,
		})
	}
	for n := range t.plan.inodes() {
		add(n.Path, n, false)
	}
	for _, l := range t.plan.links {
		add(l.path, l.target, true)
	}
	// Count the list of files twice, since Amend writes a new copy before it removes the old.
	all := fileindex.Files.Encode(t.plan.entries())
	for _, list := range slices.Concat(t.job.listings, []fileindex.Encoded{all, all}) {
		files = append(files, footprint.File{Path: join(index, list.Path()), Type: fileindex.File, Size: list.Size()})
	}
	return files
}

// headStore is the contentStore of a Scan. It keeps only the first bytes of each file.
type headStore struct {
	mu    sync.Mutex
	keep  Keep
	kept  []head
	total int
}

// head is what a Scan knows of a file's content.
type head struct {
	data  []byte
	holes int64
}

func (h *headStore) wanted(n *inode) (length int, read func(io.Reader)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.keep.Reader != nil {
		read = h.keep.Reader(&n.Entry)
	}
	return int(max(0, min(int64(h.keep.Head(n.Path, n.Size)), n.Size, maxHeads+1))), read
}

func (h *headStore) store(ctx context.Context, n *inode, content io.Reader) (err error) {
	length, read := h.wanted(n)
	if read != nil {
		r, w := io.Pipe()
		var reading sync.WaitGroup
		reading.Go(func() { read(r); _, _ = io.Copy(io.Discard, r) })
		defer reading.Wait()
		defer w.Close()
		content = io.TeeReader(content, w)
	}
	var found head
	n.Sum, err = fileindex.ReadSum(ctx, content, n.Size, func(piece []byte, _ int64) error {
		found.data = append(found.data, piece[:min(len(piece), length-len(found.data))]...)
		if n.Sparse {
			found.holes += holesIn(piece)
		}
		return nil
	})
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	n.stored, h.kept = uint32(len(h.kept)), append(h.kept, found)
	if h.total += length; h.total > maxHeads {
		return pastLimit("the files that are read to check the image are over %s", text.Bytes(maxHeads))
	}
	return nil
}

// holesIn counts the bytes of a sparse file that are not written.
func holesIn(piece []byte) (holes int64) {
	for page := range slices.Chunk(piece, pageSize) {
		if bytes.Equal(page, zeroPage[:len(page)]) {
			holes += int64(len(page))
		}
	}
	return holes
}

func (h *headStore) copyIn(ctx context.Context, n *inode, source beneath.File) error {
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

func (h *headStore) drop(n *inode) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.total -= len(h.kept[n.stored].data)
	h.kept[n.stored] = head{}
	return nil
}
