package image

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/source/spool"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

const (
	// headSize holds a whole zstd block, and a few small files before an ISO.
	// Only the largest layers get that much, which bounds the memory.
	headSize   = 192 << 10
	largeHeads = 24
	smallHead  = 4 << 10
	// gzipTail is the length field at the end of a gzip stream.
	gzipTail = 4
	// How much may follow an ISO in the layer of a carrier, an image that only wraps an ISO. It ranges from a checksum
	// file and padding up to a whole BusyBox userland.
	minSlack, maxSlack = 12 << 10, 24 << 20
)

// Preflight makes the cheap checks before anything is overwritten. It finds a wrong platform, a layer that is
// missing or has the wrong size, and an image that only wraps an ISO or a disk. What it fetches is kept for
// Extract.
func (i *Image) Preflight(ctx context.Context, o ExtractOptions) error {
	if faults := i.platformFaults(); len(faults) > 0 {
		return i.refusal(judge.Report{HasKernel: true, Faults: faults})
	}
	if i.info.Layers == 0 {
		return fault.Refused.Errorf(reason.NotAnOS, "%s is not an operating system: it has no layers", i.info.Name)
	}
	return i.refuseCarrier(ctx, o)
}

// refuseCarrier refuses an image that only wraps an ISO or a disk. It avoids reading that large layer, because the
// other layers show whether there is a real system too.
func (i *Image) refuseCarrier(ctx context.Context, o ExtractOptions) error {
	if i.preflighted {
		return nil
	}
	// A layer that is rebuilt from a delta need not exist at the source.
	missing := slices.DeleteFunc(i.missing(o), func(layer v1.Descriptor) bool { return i.choosePatch(layer, o) != nil })
	found, err := i.readHeads(ctx, missing, i.openSpool(o))
	if err != nil {
		return err
	}
	var payload *judge.Payload
	var carriers, sealed []digest.Digest
	for n, h := range found {
		if h.Payload == nil {
			continue
		}
		if h.Payload.Path == "" {
			return i.rawPayloadError(missing[n], h.Payload)
		}
		if payload == nil || h.Payload.Size > payload.Size {
			payload = h.Payload
		}
		carriers = append(carriers, missing[n].Digest)
		if i.holdsOnlyPayload(ctx, missing[n], h) {
			sealed = append(sealed, missing[n].Digest)
		}
	}
	if payload != nil {
		var report judge.Report
		note := func(r judge.Report, _ *unpack.Scanned) error {
			report = r
			return nil
		}
		err := i.readThrough(ctx, o, carriers, note)
		if len(sealed) < len(carriers) && (err != nil || !report.HasKernel) {
			err = i.readThrough(ctx, o, sealed, note)
		}
		if err != nil {
			return err
		}
		if !report.HasKernel {
			report.Carried = payload
			return i.refusal(report)
		}
	}
	i.preflighted = true
	return nil
}

// holdsOnlyPayload reports whether the layer holds nothing of note after the ISO or disk. A whole system could follow,
// so this needs the length of the uncompressed layer.
func (i *Image) holdsOnlyPayload(ctx context.Context, layer v1.Descriptor, h judge.LayerHead) bool {
	slack := min(max(h.End/32, minSlack), maxSlack)
	switch {
	case h.AfterKernel || layer.Size <= headSize:
		return false
	case h.Plain:
		return layer.Size-h.End <= slack
	case h.Gzip:
		// A gzip stream ends with its uncompressed length, modulo 2^32. If it has several members, that is only the length
		// of the last one.
		tail, err := readSpan(ctx, i.blob(layer, nil, nil), unpack.Span{Offset: layer.Size - gzipTail, Length: gzipTail})
		if err == nil && binary.LittleEndian.Uint32(tail) > 1<<20 {
			return binary.LittleEndian.Uint32(tail)-uint32(h.End) <= uint32(slack)
		}
	}
	// An ISO hardly compresses, so a system beside it would show in the stored size.
	return layer.Size <= h.End+slack
}

// readHeads fetches the start of each layer, and looks into it.
func (i *Image) readHeads(ctx context.Context, layers []v1.Descriptor, s *spool.Spool) ([]judge.LayerHead, error) {
	bySize := slices.SortedFunc(slices.Values(layers), func(a, b v1.Descriptor) int { return cmp.Compare(b.Size, a.Size) })
	large := bySize[:min(len(bySize), largeHeads)]
	data, spooled := make([][]byte, len(layers)), make([]bool, len(layers))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for n, layer := range layers {
		span := unpack.Span{Length: min(layer.Size, smallHead)}
		if slices.ContainsFunc(large, func(l v1.Descriptor) bool { return l.Digest == layer.Digest }) {
			span.Length = min(layer.Size, headSize)
		}
		group.Go(func() (err error) {
			if data[n] = readSpooled(s, layer.Digest, span); data[n] != nil {
				spooled[n] = true
				return nil
			}
			data[n], err = readSpan(ctx, i.blob(layer, nil, nil), span)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	found := make([]judge.LayerHead, len(layers))
	for n, layer := range layers {
		found[n] = judge.ReadLayerHead(data[n], layer.Size)
		// Do not cache what came from the spool: it must be discarded with the spool.
		if !spooled[n] {
			i.heads[layer.Digest] = data[n]
		}
	}
	return found, nil
}

func readSpooled(s *spool.Spool, d digest.Digest, span unpack.Span) []byte {
	r := s.Spans(d, []unpack.Span{span})
	if r == nil {
		return nil
	}
	defer r.Close()
	data, err := io.ReadAll(r)
	if err != nil {
		return nil
	}
	return data
}

func readSpan(ctx context.Context, blob unpack.RangeBlob, span unpack.Span) ([]byte, error) {
	r, err := blob.OpenSpans(ctx, []unpack.Span{span})
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, span.Length)
	_, err = io.ReadFull(r, data)
	return data, err
}

// refuseArtifact refuses a manifest that is not an image's, and says what it holds.
func (i *Image) refuseArtifact(ctx context.Context) error {
	if err := i.refuseRawPayload(ctx); err != nil {
		return err
	}
	m := i.chain.Manifest()
	kind := m.ArtifactType
	if kind == "" && m.Config != nil {
		kind = m.Config.MediaType
	}
	return fault.Refused.Errorf(reason.NotAnImage, "%s is not a container image, but an artifact of type %q: %s", i.info.Name, text.Clip(kind, 100), useAnOS)
}

func (i *Image) refuseRawPayload(ctx context.Context) error {
	blobs := i.chain.Manifest().Layers
	found, err := i.readHeads(ctx, blobs, nil)
	for n, h := range found {
		if h.Payload != nil {
			return i.rawPayloadError(blobs[n], h.Payload)
		}
	}
	return err
}

func (i *Image) rawPayloadError(blob v1.Descriptor, p *judge.Payload) error {
	p.Path = cmp.Or(p.Path, blob.Annotations[v1.AnnotationTitle], blob.Digest.String())
	return payloadError(i.info.Name+" carries", p)
}
