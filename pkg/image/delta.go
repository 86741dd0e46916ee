package image

import (
	"bytes"
	"context"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/source/delta"
	"github.com/osupgrade/osupgrade/internal/source/imagefile"
	"github.com/osupgrade/osupgrade/internal/source/registry"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// Delta describes a set of patches that turn an older image into this one.
type Delta struct {
	// Digest is the digest of the delta's manifest, or "" if PublishDelta published nothing.
	Digest string
	// Size is what a node with the older image downloads with the delta. Without is what it downloads without it.
	Size, Without int64
}

// PublishDelta pushes a delta from old to the image's registry, unless the delta would save nothing. It needs no
// privilege, but needs room in $TMPDIR for old's files and one uncompressed layer. Of the options it uses Workers,
// LowMemory, Progress and Skip, which lists the parts of old that nodes do not have.
func (i *Image) PublishDelta(ctx context.Context, old *Image, o ExtractOptions) (Delta, error) {
	repo, ok := i.source.(*registry.Repository)
	if !ok {
		return Delta{}, fault.Usage.Errorf(reason.BadName, "%s is not in a registry, so no delta can be published for it: write a file with --output", i.info.Name)
	}
	made, err := i.makeDelta(ctx, old, o)
	if err != nil {
		return Delta{}, err
	}
	defer made.close()
	if len(made.patches) == 0 {
		return made.Delta, nil
	}
	manifest, err := made.builder.Manifest()
	if err != nil {
		return Delta{}, err
	}
	m := i.chain.Manifest()
	uploads := []registry.Upload{uploadOf(v1.DescriptorEmptyJSON, v1.DescriptorEmptyJSON.Data), uploadOf(m.Descriptor(), m.Raw)}
	for _, p := range made.patches {
		uploads = append(uploads, registry.Upload{Descriptor: p.desc, Open: func() (io.ReadCloser, error) { return p.Open(ctx, 0) }})
	}
	made.Digest = manifest.Digest.String()
	return made.Delta, repo.Attach(ctx, manifest, uploads)
}

func uploadOf(desc v1.Descriptor, data []byte) registry.Upload {
	return registry.Upload{Descriptor: desc, Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }}
}

// ExportDelta is like Export, but for nodes that have old: the archive holds a delta in place of the layers. It
// has the same needs as PublishDelta.
func (i *Image) ExportDelta(ctx context.Context, old *Image, file string, o ExtractOptions) (Delta, error) {
	out, err := imagefile.NewOutput(file)
	if err != nil {
		return Delta{}, err
	}
	listed, err := i.listed(ctx)
	if err != nil {
		return Delta{}, err
	}
	made, err := i.makeDelta(ctx, old, o)
	if err != nil {
		return Delta{}, err
	}
	defer made.close()
	embed(made.builder, listed)
	manifest, err := made.builder.Manifest()
	if err != nil {
		return Delta{}, err
	}
	own := listing{manifest.Descriptor(), []smallBlob{{manifest.Descriptor(), manifest.Raw}, {v1.DescriptorEmptyJSON, v1.DescriptorEmptyJSON.Data}}}
	blobs := slices.DeleteFunc(i.layers(ExtractOptions{LowMemory: o.LowMemory}, nil), func(l unpack.Layer) bool { return !slices.Contains(made.whole, l.Digest) })
	for _, p := range made.patches {
		blobs = append(blobs, unpack.Layer{Digest: p.desc.Digest, Size: p.desc.Size, Blob: p})
	}
	made.Digest = manifest.Digest.String()
	return made.Delta, i.source.Blame(out.Write(func(to io.Writer) error {
		w := imagefile.NewWriter(to)
		w.List(own.entry)
		return writeArchive(ctx, w, append(listed, own), blobs, nil)
	}))
}

func embed(b *delta.Builder, listed []listing) {
	for _, l := range listed {
		var blobs []v1.Descriptor
		for _, blob := range l.blobs[1:] {
			blobs = append(blobs, blob.Descriptor)
		}
		b.Embed(l.entry, blobs)
	}
}

// madeDelta is a delta whose patches are in a scratch file.
type madeDelta struct {
	Delta
	*patchMaker
	builder *delta.Builder
	patches []storedPatch
	// whole lists the layers that get no patch, because a patch would be no smaller.
	whole []digest.Digest
}

func (i *Image) makeDelta(ctx context.Context, old *Image, o ExtractOptions) (_ *madeDelta, err error) {
	if old.info.Digest == i.info.Digest {
		return nil, fault.Usage.Errorf(reason.SameImage, "%s and %s are the same image: name an older release first", old.info.Name, i.info.Name)
	}
	o = ExtractOptions{Workers: o.Workers, LowMemory: o.LowMemory, Progress: o.Progress, Skip: o.Skip}
	maker := &patchMaker{from: old, options: o, mayUncover: mayUncover(old.config.RootFS.DiffIDs, i.config.RootFS.DiffIDs)}
	made := &madeDelta{patchMaker: maker, builder: delta.NewBuilder(old.chain.Manifest(), i.chain.Manifest())}
	defer func() {
		if err != nil {
			made.close()
		}
	}()
	done, layers := map[digest.Digest]bool{}, i.layers(o, nil)
	progress := o.progress(layers)
	for n, layer := range layers {
		if done[layer.Digest] {
			continue
		}
		if done[layer.Digest] = true; slices.Contains(old.config.RootFS.DiffIDs, layer.DiffID) {
			made.builder.Reuse(layer.Digest, layer.DiffID)
			continue
		}
		p, err := made.makePatch(ctx, layer, func(_ int, done int64) {
			if progress != nil {
				progress(n, done)
			}
		})
		if err != nil {
			return nil, i.source.Blame(err)
		}
		made.builder.Rebuild(layer.Digest, made.add(i.chain.Manifest().Layers[n], p))
	}
	return made, i.addUncovered(ctx, made, layers)
}

// addUncovered adds patches for uncovered files: those in a layer that both images share, which a later layer of
// the older image replaced or deleted. A node with the older image does not have them.
func (i *Image) addUncovered(ctx context.Context, made *madeDelta, layers []unpack.Layer) error {
	uncovered, err := made.findUncovered(ctx, i.config.RootFS.DiffIDs)
	if err != nil {
		return err
	}
	done := map[digest.Digest]bool{}
	for n, layer := range layers {
		if files := uncovered[layer.DiffID]; files != nil && !done[layer.Digest] {
			done[layer.Digest] = true
			p, err := made.makeUncovered(ctx, layer, files)
			if err != nil {
				return err
			}
			made.builder.Uncover(layer.Digest, made.add(i.chain.Manifest().Layers[n], p))
		}
	}
	return nil
}

// add returns the blob that nodes will read for the layer: its patch, or the layer itself if there is no patch.
func (m *madeDelta) add(layer v1.Descriptor, p *storedPatch) v1.Descriptor {
	from := layer
	if p != nil {
		from, m.patches = p.desc, append(m.patches, *p)
	} else {
		m.whole = append(m.whole, layer.Digest)
	}
	m.Size, m.Without = m.Size+from.Size, m.Without+layer.Size
	return from
}
