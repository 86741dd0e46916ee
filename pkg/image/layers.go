package image

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"syscall"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/source/oci"
	"github.com/osupgrade/osupgrade/internal/source/ranges"
	"github.com/osupgrade/osupgrade/internal/source/spool"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// heads holds the first bytes of layers, so that they are not fetched twice.
type heads map[digest.Digest][]byte

// layerBlob reads each byte from the cheapest place: the spool, then the cached head, then the source.
type layerBlob struct {
	desc   v1.Descriptor
	spool  *spool.Spool
	head   []byte
	source unpack.RangeBlob
	budget *ranges.Budget // nil for one stream only
	log    *readLog
}

func (i *Image) blob(desc v1.Descriptor, s *spool.Spool, budget *ranges.Budget) layerBlob {
	return layerBlob{desc: desc, spool: s, head: i.heads[desc.Digest], source: i.source.Blob(desc), budget: budget, log: &i.reads}
}

func (b layerBlob) Open(ctx context.Context, offset int64) (io.ReadCloser, error) {
	r, err := b.spool.Read(ctx, b.desc.Digest, offset, b.desc.Size, b.download)
	if err != nil {
		return nil, err
	}
	return b.log.note(b.desc.Digest, offset, len(b.head), r), nil
}

func (b layerBlob) OpenSpans(ctx context.Context, spans []unpack.Span) (io.ReadCloser, error) {
	if r := b.spool.Spans(b.desc.Digest, spans); r != nil {
		return r, nil
	}
	var kept []io.Reader
	for ; len(spans) > 0 && spans[0].Offset+spans[0].Length <= int64(len(b.head)); spans = spans[1:] {
		kept = append(kept, bytes.NewReader(b.head[spans[0].Offset:][:spans[0].Length]))
	}
	rest, err := b.spool.ReadRanges(ctx, b.desc.Digest, spans, b.source)
	if err != nil {
		return nil, err
	}
	key := spool.RangesKey(b.desc.Digest, spans)
	if len(spans) == 1 && spans[0].Offset == 0 {
		key = b.desc.Digest // the head
	}
	return oci.ReadCloser{Reader: io.MultiReader(append(kept, b.log.note(key, 0, 0, rest))...), Closer: rest}, nil
}

func (b layerBlob) download(ctx context.Context, offset int64) (rest io.ReadCloser, err error) {
	kept := b.head[min(offset, int64(len(b.head))):]
	if offset += int64(len(kept)); b.budget != nil {
		rest, err = b.budget.Open(ctx, b.source, offset, b.desc.Size)
	} else {
		rest, err = b.source.Open(ctx, offset)
	}
	if err != nil {
		return nil, err
	}
	return oci.ReadCloser{Reader: io.MultiReader(bytes.NewReader(kept), rest), Closer: rest}, nil
}

func (i *Image) layers(o ExtractOptions, s *spool.Spool) []unpack.Layer {
	var budget *ranges.Budget
	if i.parallel {
		budget = ranges.NewBudget(o.LowMemory)
	}
	var layers []unpack.Layer
	for n, desc := range i.chain.Manifest().Layers {
		layer := unpack.Layer{Digest: desc.Digest, DiffID: i.config.RootFS.DiffIDs[n], Size: desc.Size, Annotations: desc.Annotations, Blob: i.blob(desc, s, budget)}
		if p := i.choosePatch(desc, o); p != nil {
			chosen := &unpack.Patch{Blob: i.blob(p.desc, s, budget), Size: p.desc.Size, Base: p.base.diffIDs}
			if p.uncovers {
				layer.Uncovered = chosen
			} else {
				layer.Patch = chosen
			}
		}
		layers = append(layers, layer)
	}
	return layers
}

// missing lists the layers that must be fetched, each once.
func (i *Image) missing(o ExtractOptions) []v1.Descriptor {
	var missing []v1.Descriptor
	for _, n := range unpack.Missing(i.layers(o, nil), o.locals()) {
		desc := i.chain.Manifest().Layers[n]
		if !slices.ContainsFunc(missing, func(m v1.Descriptor) bool { return m.Digest == desc.Digest }) {
			missing = append(missing, desc)
		}
	}
	return missing
}

func (i *Image) openSpool(o ExtractOptions) *spool.Spool {
	if i.isFile() {
		return nil // a file needs no second copy
	}
	if o.Spool == "" && o.TemporarySpool {
		if i.temporary == nil {
			i.temporary = spool.Temporary()
		}
		return i.temporary
	}
	var wanted []digest.Digest
	for _, blob := range slices.Concat(i.patches.all(), i.chain.Manifest().Layers) {
		wanted = append(wanted, blob.Digest)
	}
	s := spool.Open(o.Spool, wanted, o.Gentle)
	if s != nil && i.spoolDir != o.Spool {
		i.spoolDir, i.resumes = o.Spool, !spool.IsEmpty(o.Spool)
	}
	return s
}

// withLayers runs read, and repeats it if the failure may come from a delta or from an earlier run's downloads. It
// discards any bytes that may be wrong.
func (i *Image) withLayers(ctx context.Context, o ExtractOptions, read func([]unpack.Layer) error) error {
	s := i.openSpool(o)
	for {
		err := i.withPatches(ctx, o, s, read)
		if err == nil || ctx.Err() != nil || errors.Is(err, fault.Later) || errors.Is(err, syscall.ENOSPC) {
			return err
		}
		if !errors.Is(err, fault.Refused) && !fault.Has(err, reason.Error) {
			return err // the registry's refusal, which says nothing of the spool
		}
		clear(i.heads)
		if used := s.Discard(); !used || !i.resumes {
			return i.source.Blame(err)
		}
		i.resumes = false
		logrus.Warnf("downloading again, because an earlier partial download may be damaged: %v", err)
	}
}
