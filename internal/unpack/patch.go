package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/tardiff"
)

// Patch rebuilds a layer's tar from the files of an older image. It need not be trusted: the tar is used only
// if it matches the layer's diff id.
type Patch struct {
	Blob Blob
	Size int64
	// Base lists the diff ids of the older image.
	Base []digest.Digest
}

// PatchError means that a layer's patch could not be used. The layer itself may be fine. A wrong patch may
// have used up limits that all layers share, so the caller must start over. It does not unwrap, so that its
// cause is not mistaken for a refusal or a full disk.
type PatchError struct {
	Layer digest.Digest
	Cause error
}

func (e *PatchError) Error() string {
	return fmt.Sprintf("the delta for layer %.19s cannot be used: %v", e.Layer, e.Cause)
}

// Holds reports whether the local trees have listings of all these layers.
func Holds(local []Local, diffIDs []digest.Digest) bool {
	return !slices.ContainsFunc(diffIDs, func(id digest.Digest) bool {
		return !slices.ContainsFunc(local, func(l Local) bool { return fileindex.Layer(id).IsIn(l.Index) })
	})
}

// patching is a job's state for its patches.
type patching struct {
	mu sync.Mutex
	// bases has the tree of each older image.
	bases map[string]*tree
	// unproved holds the layers whose patch was started, and has not yet matched the diff id.
	unproved sync.Map
}

// fetchPatched rebuilds a layer from its patch. It blames an error on the layer only if the patch's output
// matched the diff id.
func (j *job) fetchPatched(ctx context.Context, r *tarReader) error {
	layer := j.layers[r.layer]
	j.patching.unproved.Store(layer.Digest, true)
	readErr, err := j.readPatched(ctx, r, layer)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return &PatchError{layer.Digest, err}
	}
	j.patching.unproved.Delete(layer.Digest)
	for _, n := range r.entries.list {
		n.downloaded = len(j.local.copies(n.Size, n.Sum)) == 0
	}
	return readErr
}

// readPatched reads to the end of the tar even if r fails. The diff id then shows whether the patch or the
// layer is at fault.
func (j *job) readPatched(ctx context.Context, r *tarReader, layer Layer) (readErr, patchErr error) {
	patchErr = j.applyPatch(ctx, r.layer, layer.Patch, func(ctx context.Context, tar io.Reader, abort func()) error {
		hash := layer.DiffID.Algorithm().Digester()
		hashed := newHashingReader(ctx, tar, hash.Hash(), j.budget.depth)
		defer hashed.stop()
		defer abort()
		readErr = r.read(ctx, hashed)
		if _, err := io.Copy(io.Discard, hashed); err != nil {
			return err
		}
		if hash.Digest() != layer.DiffID {
			return errors.New("it does not reproduce the layer, so it is wrong or a local file is damaged")
		}
		return nil
	})
	return readErr, patchErr
}

// applyPatch calls use with the tar that a patch produces, and with a function that aborts the download.
func (j *job) applyPatch(ctx context.Context, index int, p *Patch, use func(ctx context.Context, tar io.Reader, abort func()) error) error {
	layer := j.layers[index]
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, err := p.Blob.Open(ctx, 0)
	if err != nil {
		return err
	}
	defer body.Close()
	share := float64(layer.Size) / float64(p.Size)
	sized := &sizedReader{r: body, size: p.Size, progress: func(done int64) { j.report(index, int64(float64(done)*share)) }}
	patch := newHashingReader(ctx, sized, io.Discard, j.budget.depth/2)
	defer patch.stop()
	defer cancel()
	limit := tardiff.MaxSize(layer.Size)
	tar, release, err := j.openPatch(ctx, patch, p.Base, limit)
	if err != nil {
		return err
	}
	defer release()
	return use(ctx, io.LimitReader(tar, limit+1), cancel)
}

func (j *job) openPatch(ctx context.Context, patch *hashingReader, base []digest.Digest, limit int64) (tar io.Reader, release func(), _ error) {
	head, _ := patch.peek()
	memory := min(tardiff.Memory(head), j.budget.windows)
	// If a patch would be no smaller, a delta may hold the recompressed layer instead.
	if c, _ := detectCompression(head); c == gzipped {
		return j.decompress(ctx, patch, c, head)
	}
	open, err := j.baseOpener(base)
	if err != nil {
		return nil, nil, err
	}
	if err := j.windows.Acquire(ctx, memory); err != nil {
		return nil, nil, err
	}
	reader, err := tardiff.NewReader(patch, open, memory, limit)
	if err != nil {
		j.windows.Release(memory)
		return nil, nil, err
	}
	return reader, func() { reader.Close(); j.windows.Release(memory) }, nil
}

// baseOpener returns an Opener that looks a path up in the older image's listings, and finds that content in
// the local trees. So a patch can read only that image's files, and gets the original of a file that was
// rewritten with the node's ids. The path may lead through that image's links, as paths in its layers may.
func (j *job) baseOpener(base []digest.Digest) (tardiff.Opener, error) {
	older, err := j.patching.treeOf(j.options.Local, base)
	return func(path string) (tardiff.Source, error) {
		want := older.lookup(fileindex.Clean(path))
		if want == nil || !want.isFile() {
			return tardiff.Source{}, fmt.Errorf("it reads %s, which is not a file of the older image", quote(path))
		}
		if want.Size == 0 {
			return tardiff.Source{}, nil
		}
		for _, local := range j.local.copies(want.Size, want.Sum) {
			if f, err := j.local.open(local); err == nil {
				return tardiff.Source{ReaderAt: f, Closer: f, Size: want.Size}, nil
			}
		}
		return tardiff.Source{}, fmt.Errorf("the local copy of %s is damaged or missing", quote(path))
	}, err
}

func (p *patching) treeOf(local []Local, base []digest.Digest) (*tree, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := fmt.Sprint(base)
	if p.bases[key] != nil {
		return p.bases[key], nil
	}
	t, err := treeOfListings(local, base)
	if err != nil {
		return nil, err
	}
	if p.bases == nil {
		p.bases = map[string]*tree{}
	}
	p.bases[key] = t
	return t, nil
}

// blame turns an exceeded limit or a full disk into a PatchError, if an unverified patch may have caused it.
func (p *patching) blame(err error) error {
	if fault.Has(err, reason.Limit) || errors.Is(err, unix.ENOSPC) {
		for layer := range p.unproved.Range {
			return &PatchError{layer.(digest.Digest), err}
		}
	}
	return err
}
