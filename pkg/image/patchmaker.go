package image

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/scratch"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/tardiff"
)

// patchMaker makes patches from one older image. It reads that image on first use.
type patchMaker struct {
	from    *Image
	options ExtractOptions
	old     *tardiff.Old
	// With mayUncover, listings gets the entries of both images' layers.
	mayUncover bool
	listings   unpack.Listings
	// oldFiles is a scratch file with old's contents. stored holds the patches, one after another.
	oldFiles, stored *os.File
}

type storedPatch struct {
	desc   v1.Descriptor
	file   *os.File
	offset int64
}

func (p storedPatch) Open(_ context.Context, offset int64) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(p.file, p.offset+offset, p.desc.Size-offset)), nil
}

func (m *patchMaker) close() {
	// Closing a nil file is harmless.
	_, _ = m.oldFiles.Close(), m.stored.Close()
}

// mayUncover reports whether the newer image may need files of a shared layer that the older image has replaced or
// deleted. It cannot if they share no layer, or if it only adds layers.
func mayUncover(older, newer []digest.Digest) bool {
	onlyAdds := len(newer) >= len(older) && slices.Equal(newer[:len(older)], older)
	return !onlyAdds && slices.ContainsFunc(newer, func(id digest.Digest) bool { return slices.Contains(older, id) })
}

func (m *patchMaker) readOld(ctx context.Context) (err error) {
	if m.old != nil {
		return nil
	}
	if m.oldFiles, err = scratch.File(); err != nil {
		return err
	}
	if m.stored, err = scratch.File(); err != nil {
		return err
	}
	m.old = tardiff.NewOld(m.oldFiles)
	layers := m.from.layers(m.options, nil)
	tree, err := unpack.Scan(ctx, layers, m.options.unpack(layers), unpack.Keep{Head: func(string, int64) int { return 0 }, Reader: m.old.Keep})
	if err != nil {
		return fmt.Errorf("%s: %w", m.from.info.Name, m.from.source.Blame(err))
	}
	defer tree.Close()
	m.listings = tree.Listings()
	return m.old.List(tree.Entries())
}

// makePatch returns nil if downloading the layer is cheaper.
func (m *patchMaker) makePatch(ctx context.Context, layer unpack.Layer, progress func(int, int64)) (*storedPatch, error) {
	return m.patchFor(ctx, layer, func(tar *os.File) (digest.Digest, error) {
		err := unpack.WriteTar(ctx, tar, layer, unpack.Options{LowMemory: m.options.LowMemory, Progress: progress})
		if err == nil && m.mayUncover {
			err = m.listings.Add(ctx, layer, bufio.NewReaderSize(io.NewSectionReader(tar, 0, math.MaxInt64), 1<<20))
		}
		return layer.DiffID, err
	})
}

// findUncovered must be called after makePatch has seen every layer that the older image lacks.
func (m *patchMaker) findUncovered(ctx context.Context, diffIDs []digest.Digest) (map[digest.Digest][]fileindex.Entry, error) {
	if !m.mayUncover {
		return nil, nil
	}
	if err := m.readOld(ctx); err != nil {
		return nil, explainScratch(err)
	}
	return m.listings.Uncovered(m.from.config.RootFS.DiffIDs, diffIDs, m.options.Skip)
}

// makeUncovered is makePatch for some files of a layer that the older image has too.
func (m *patchMaker) makeUncovered(ctx context.Context, layer unpack.Layer, files []fileindex.Entry) (*storedPatch, error) {
	return m.patchFor(ctx, layer, func(tar *os.File) (digest.Digest, error) {
		hash := digest.SHA256.Digester()
		err := unpack.WriteUncovered(io.MultiWriter(tar, hash.Hash()), files, m.old.Content)
		return hash.Digest(), err
	})
}

func explainScratch(err error) error {
	if _, inScratch := errors.AsType[*fs.PathError](err); inScratch {
		return fault.Failed.Errorf(reason.Scratch, "%w: set TMPDIR to a directory with room for the older image's files and a layer", err)
	}
	return err
}

// patchFor makes the patch to a tar that stands in for the layer. write makes that tar, and returns its digest.
func (m *patchMaker) patchFor(ctx context.Context, layer unpack.Layer, write func(*os.File) (digest.Digest, error)) (_ *storedPatch, err error) {
	defer func() { err = explainScratch(err) }()
	if err := m.readOld(ctx); err != nil {
		return nil, err
	}
	tar, err := scratch.File()
	if err != nil {
		return nil, err
	}
	defer tar.Close()
	want, err := write(tar)
	if err != nil {
		return nil, fmt.Errorf("layer %s: %w", layer.Digest, err)
	}
	p, err := m.diff(ctx, tar)
	if err != nil || p.desc.Size >= layer.Size {
		return nil, err
	}
	if err := m.prove(ctx, p, want, tardiff.MaxSize(layer.Size)); err != nil {
		logrus.Warnf("layer %.19s gets no patch, because nodes could not apply it: %v", layer.Digest, err)
		return nil, ctx.Err()
	}
	return p, nil
}

func (m *patchMaker) diff(ctx context.Context, tar *os.File) (*storedPatch, error) {
	start, err := m.stored.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	hash := digest.SHA256.Digester()
	w := bufio.NewWriterSize(io.MultiWriter(m.stored, hash.Hash()), 1<<20)
	if err := m.old.Diff(ctx, w, tar); err != nil {
		return nil, err
	}
	if err := w.Flush(); err != nil {
		return nil, err
	}
	end, err := m.stored.Seek(0, io.SeekCurrent)
	return &storedPatch{v1.Descriptor{MediaType: tardiff.MediaType, Digest: hash.Digest(), Size: end - start}, m.stored, start}, err
}

// prove checks a patch by applying it, under the limits of a node with little memory.
func (m *patchMaker) prove(ctx context.Context, p *storedPatch, want digest.Digest, maxSize int64) error {
	patch, _ := p.Open(ctx, 0)
	tar, err := tardiff.NewReader(patch, m.old.Open, tardiff.UsualMemory, maxSize)
	if err != nil {
		return err
	}
	defer tar.Close()
	got, err := want.Algorithm().FromReader(tar)
	if err == nil && got != want {
		err = fmt.Errorf("it gives %s", got)
	}
	return err
}
