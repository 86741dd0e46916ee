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

// patches lists the available patches for each layer, by the layer's digest.
type patches map[digest.Digest][]*patch

type patch struct {
	desc v1.Descriptor
	base *base
	// uncovers says that base has the layer too, and that the patch holds only those of its files that base's later
	// layers replaced or deleted.
	uncovers bool
	retried  bool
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

func (byLayer patches) all() (blobs []v1.Descriptor) {
	for _, list := range byLayer {
		for _, p := range list {
			blobs = append(blobs, p.desc)
		}
	}
	return blobs
}

// FindDeltas looks in the image's repository for deltas from older images. Each older image is given by the result
// of its Config. Extract and Scan then rebuild a layer from a delta if that is cheapest and Local holds the older
// image. If a delta fails, the layer is downloaded, and there is no error.
func (i *Image) FindDeltas(ctx context.Context, configs ...[]byte) { i.findDeltas(ctx, configs, nil) }

// SurveyDeltas is like FindDeltas, for a caller that can read only one config and knows the others by digest.
// Deltas from those others count only for MostToFetch.
func (i *Image) SurveyDeltas(ctx context.Context, config []byte, others []string) {
	i.findDeltas(ctx, [][]byte{config}, others)
}

func (i *Image) findDeltas(ctx context.Context, configs [][]byte, others []string) {
	i.patches, i.otherPatches = patches{}, nil
	bases := map[digest.Digest]*base{}
	for _, other := range others {
		bases[digest.Digest(other)] = nil
	}
	for _, config := range configs {
		ids := diffIDsIn(config)
		if slices.Equal(ids, i.config.RootFS.DiffIDs) {
			return
		} else if len(ids) > 0 {
			bases[digest.FromBytes(config)] = &base{diffIDs: ids}
		}
	}
	if len(bases) == 0 {
		return
	}
	m := i.chain.Manifest()
	found, err := delta.Find(ctx, i.source, m.Digest, slices.Collect(maps.Keys(bases)))
	if err != nil && ctx.Err() == nil {
		logrus.Warnf("there may be a delta that cannot be read: %v", err)
	}
	for _, d := range found {
		for _, layer := range uniqueLayers(m.Layers) {
			i.addPatch(d, layer, bases[d.SourceConfig()])
		}
	}
}

// addPatch records a delta's patch for a layer, if it can be cheaper than the layer. from is nil if the base is
// unknown.
func (i *Image) addPatch(d delta.Delta, layer v1.Descriptor, from *base) {
	desc, rebuilds := d.For(layer.Digest)
	if !rebuilds {
		desc, _ = d.Uncovered(layer.Digest)
	}
	switch {
	case desc.Size <= 0, desc.Size >= layer.Size && !i.isFile():
	case from == nil:
		i.otherPatches = append(i.otherPatches, desc)
	default:
		i.patches[layer.Digest] = append(i.patches[layer.Digest], &patch{desc: desc, base: from, uncovers: !rebuilds})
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

func uniqueLayers(layers []v1.Descriptor) []v1.Descriptor {
	seen := map[digest.Digest]bool{}
	return slices.DeleteFunc(slices.Clone(layers), func(l v1.Descriptor) bool {
		again := seen[l.Digest]
		seen[l.Digest] = true
		return again
	})
}

// HasDelta reports whether FindDeltas has found one that has not failed since.
func (i *Image) HasDelta() bool { return len(i.patches.all()) > 0 }

// BytesToFetchAfter is like BytesToFetch, for a node that has the image with this Config, which may be nil. It
// reads no index, and so needs no privilege.
func (i *Image) BytesToFetchAfter(config []byte) (total int64) {
	held, counted := diffIDsIn(config), map[digest.Digest]bool{}
	for n, layer := range i.chain.Manifest().Layers {
		if counted[layer.Digest] {
			continue
		}
		counted[layer.Digest] = true
		has := slices.Contains(held, i.config.RootFS.DiffIDs[n])
		var sizes []int64
		for _, p := range i.patches[layer.Digest] {
			if p.uncovers == has && slices.Equal(p.base.diffIDs, held) {
				sizes = append(sizes, p.desc.Size)
			}
		}
		if sizes != nil {
			total += slices.Min(sizes)
		} else if !has {
			total += layer.Size
		}
	}
	return total
}

// isFile reports whether the source is a local file. A file may hold a delta and no layer, so sizes do not decide.
func (i *Image) isFile() bool { return i.info.Repository == "" }

// leftOf is how much of a blob is still to be fetched.
func leftOf(blob v1.Descriptor, o ExtractOptions) int64 {
	return max(blob.Size-spool.Have(o.Spool, blob.Digest), 0)
}

// choosePatch returns the cheapest patch, or nil if downloading the layer is cheaper.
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

// maxPatchFailures limits how often reading restarts. After that, all layers are fetched whole.
const maxPatchFailures = 8

// withPatches runs read, and repeats it while it fails because of a patch.
func (i *Image) withPatches(ctx context.Context, o ExtractOptions, s *spool.Spool, read func([]unpack.Layer) error) error {
	for failures := 1; ; failures++ {
		chosen, resumed := map[digest.Digest]*patch{}, map[digest.Digest]bool{}
		for _, layer := range i.chain.Manifest().Layers {
			if p := i.choosePatch(layer, o); p != nil {
				chosen[layer.Digest], resumed[layer.Digest] = p, i.resumes && leftOf(p.desc, o) < p.desc.Size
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
			// The network is down. Keep the patch, so that the next run does not fetch the whole layer.
			return err
		}
		// Try the patch once more: the outage may be over, or the spool's copy may have been damaged.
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
