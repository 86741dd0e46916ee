package image

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/source/delta"
	"github.com/osupgrade/osupgrade/internal/source/oci"
	"github.com/osupgrade/osupgrade/internal/source/spool"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// patches has the ways that deltas offer to each layer, by its digest.
type patches map[digest.Digest][]*patch

type patch struct {
	desc    v1.Descriptor
	base    *base
	retried bool
}

// base is an image that patches start from.
type base struct {
	diffIDs []digest.Digest
	// held says whether the trees in local have it.
	held  bool
	local []Local
}

func (b *base) isHeld(o ExtractOptions) bool {
	if !slices.Equal(b.local, o.Local) {
		b.held, b.local = unpack.Holds(o.locals(), b.diffIDs), slices.Clone(o.Local)
	}
	return b.held
}

func (all patches) digests() (digests []digest.Digest) {
	for _, list := range all {
		for _, p := range list {
			digests = append(digests, p.desc.Digest)
		}
	}
	return digests
}

// FindDeltas looks beside the image for deltas from older images, each given by what its
// Config returned. Extract and Scan then rebuild a layer from a delta where that is cheapest and
// Local holds the older image. A delta that fails costs the layer's download, and is no error.
func (i *Image) FindDeltas(ctx context.Context, configs ...[]byte) {
	bases, held := map[digest.Digest]*base{}, []digest.Digest{}
	for _, config := range configs {
		if ids := diffIDsIn(config); len(ids) > 0 {
			bases[digest.FromBytes(config)], held = &base{diffIDs: ids}, append(held, ids...)
		}
	}
	i.patches = patches{}
	if len(bases) == 0 || len(i.layersBeyond(held)) == 0 {
		return
	}
	m := i.chain.Manifest()
	found, err := delta.Find(ctx, i.source, m.Digest, slices.Collect(maps.Keys(bases)))
	if err != nil && ctx.Err() == nil {
		logrus.Warnf("there may be a delta that cannot be read: %v", err)
	}
	for _, d := range found {
		for _, layer := range uniqueLayers(m.Layers) {
			if desc, ok := d.For(layer.Digest); ok && desc.Size > 0 && (desc.Size < layer.Size || i.isFile()) {
				i.patches[layer.Digest] = append(i.patches[layer.Digest], &patch{desc: desc, base: bases[d.SourceConfig()]})
			}
		}
	}
}

// diffIDsIn gives nothing for a config that is damaged.
func diffIDsIn(config []byte) []digest.Digest {
	var c oci.Config
	if json.Unmarshal(config, &c) != nil || slices.ContainsFunc(c.RootFS.DiffIDs, func(d digest.Digest) bool { return d.Validate() != nil }) {
		return nil
	}
	return c.RootFS.DiffIDs
}

// layersBeyond lists the layers that have none of these diff ids, each once.
func (i *Image) layersBeyond(held []digest.Digest) (layers []v1.Descriptor) {
	for n, layer := range i.chain.Manifest().Layers {
		if !slices.Contains(held, i.config.RootFS.DiffIDs[n]) {
			layers = append(layers, layer)
		}
	}
	return uniqueLayers(layers)
}

func uniqueLayers(layers []v1.Descriptor) []v1.Descriptor {
	seen := map[digest.Digest]bool{}
	return slices.DeleteFunc(slices.Clone(layers), func(l v1.Descriptor) bool {
		again := seen[l.Digest]
		seen[l.Digest] = true
		return again
	})
}

// HasDelta reports whether FindDeltas has found one that has not failed since.
func (i *Image) HasDelta() bool { return len(i.patches.digests()) > 0 }

// BytesToFetchAfter is BytesToFetch for a node that has the image with this Config, which may be nil.
// It reads no index, and so needs no privilege.
func (i *Image) BytesToFetchAfter(config []byte) (total int64) {
	held := diffIDsIn(config)
	for _, layer := range i.layersBeyond(held) {
		size := layer.Size
		for _, p := range i.patches[layer.Digest] {
			if slices.Equal(p.base.diffIDs, held) {
				size = min(size, p.desc.Size)
			}
		}
		total += size
	}
	return total
}

// isFile is true of a source that may hold a delta in place of a layer, whatever their sizes.
func (i *Image) isFile() bool { return i.info.Repository == "" }

// leftOf is how much of a blob is still to be fetched.
func leftOf(blob v1.Descriptor, o ExtractOptions) int64 {
	return max(blob.Size-spool.Have(o.Spool, blob.Digest), 0)
}

// choosePatch gives nil if the layer itself is the cheapest way to it.
func (i *Image) choosePatch(layer v1.Descriptor, o ExtractOptions) (cheapest *patch) {
	least := leftOf(layer, o)
	if i.isFile() {
		least = math.MaxInt64
	}
	for _, p := range i.patches[layer.Digest] {
		if left := leftOf(p.desc, o); left < least && p.base.isHeld(o) {
			cheapest, least = p, left
		}
	}
	return cheapest
}

// maxPatchFailures bounds how often an image is read anew. After that all layers are fetched whole.
const maxPatchFailures = 8

// withPatches runs read until no patch is why it fails.
func (i *Image) withPatches(ctx context.Context, o ExtractOptions, s *spool.Spool, read func([]unpack.Layer) error) error {
	for failures := 1; ; failures++ {
		chosen, resumed := map[digest.Digest]*patch{}, map[digest.Digest]bool{}
		for _, layer := range i.chain.Manifest().Layers {
			if p := i.choosePatch(layer, o); p != nil {
				chosen[layer.Digest], resumed[layer.Digest] = p, leftOf(p.desc, o) < p.desc.Size
			}
		}
		err := read(i.layers(o, s))
		failed, ok := errors.AsType[*unpack.PatchError](err)
		if !ok || chosen[failed.Layer] == nil {
			return err
		}
		p, outage := chosen[failed.Layer], errors.Is(failed.Cause, fault.Later)
		if !outage {
			s.Remove(p.desc.Digest)
		} else if err := i.probe(ctx, failed.Layer); errors.Is(err, fault.Later) {
			// The link is down, which is no reason to fetch the whole layer once it is back.
			return err
		}
		// A second try gets past an outage that is over, and past damage in the spool.
		if !p.retried && (outage || resumed[failed.Layer]) {
			p.retried = true
			continue
		}
		logrus.Warnf("%v; going on without it", failed)
		i.patches[failed.Layer] = slices.DeleteFunc(i.patches[failed.Layer], func(other *patch) bool { return other == p })
		if failures >= maxPatchFailures {
			clear(i.patches)
		}
	}
}

// probe fetches the first byte of a layer.
func (i *Image) probe(ctx context.Context, layer digest.Digest) error {
	layers := i.chain.Manifest().Layers
	desc := layers[slices.IndexFunc(layers, func(l v1.Descriptor) bool { return l.Digest == layer })]
	_, err := readSpan(ctx, i.source.Blob(desc), unpack.Span{Length: min(desc.Size, 1)})
	return err
}
