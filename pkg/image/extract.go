package image

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// ExtractOptions tune the reading of layers. Paths in the image are relative to
// its root.
type ExtractOptions struct {
	// Workers is the number of cores to use; 0 means all that the cgroup allows.
	Workers int
	// LowMemory trades speed for a smaller memory budget.
	LowMemory bool
	// Gentle flushes often, so that other programs' writes are not delayed by ours.
	Gentle bool
	// Skip lists subtrees that are never taken from the image.
	Skip []string
	// Only, if set, lists the subtrees to write.
	Only []string
	// Index is a directory in which to write the list of files and layers. With it, the tree can later serve as a
	// Local. It may be inside the tree, under a path in Skip.
	Index string
	// Local lists earlier trees from which layers and file contents are reused, the most promising first. If one is
	// damaged or missing, its content is downloaded.
	Local []Local
	// Clone shares extents with Local where the filesystem can.
	Clone bool
	// Reconcile says that the directory starts as a writable snapshot of an earlier tree. Files with the right hash
	// are kept, and everything else is removed.
	Reconcile bool
	// Intact, with Reconcile, says that the earlier tree is Local[0] and matches its Index exactly. Unchanged files
	// are then not read.
	Intact bool
	// CheckLocal makes Scan and Inspect read the files that Extract would take from Local, and fetch those that are
	// damaged. They then fetch everything that Extract would.
	CheckLocal bool
	// Portable refuses a tree that ext4 or btrfs could not hold, whichever filesystem it is written to. Examples are a
	// file with too many hard links, or with too large extended attributes.
	Portable bool
	// SystemRoot says that a machine will boot the tree. Its top directory is then owned by the caller, readable by
	// all and writable by nobody else, whatever the image says.
	SystemRoot bool
	// Spool is a directory that keeps downloads while it has room, so that an interrupted pull can resume. The caller
	// deletes it after use.
	Spool string
	// TemporarySpool, if there is no Spool, keeps downloads in $TMPDIR until the Image is closed. Its files have no
	// names, so a killed process leaves none behind.
	TemporarySpool bool
	// Progress is called as layers are read. Calls do not overlap.
	Progress func(Progress)
}

// Local is an earlier tree, and the Index that was written with it.
type Local struct{ Root, Index string }

// Progress counts the bytes of layers in their stored, compressed form, whether they are fetched or reused.
type Progress struct {
	// Layer is the index of the layer that advanced, from 0. Layers is their number.
	Layer, Layers        int
	LayerDone, LayerSize int64
	// Done and Total are for the whole image.
	Done, Total int64
}

// Stats count bytes.
type Stats struct {
	// Fetched counts the layer bytes read from the source since Open. For a local file, each byte counts once.
	Fetched int64
	// Reused is file content that came from Local.
	Reused int64
	// Written is file content that was written, and not shared or left in place.
	Written int64
	// Unpacked is the file content that the tree holds.
	Unpacked int64
}

// Extract writes the tree of any image into dir, which must be empty. It checks
// each layer's size, digest and diff id, and leaves syncing to the caller.
func (i *Image) Extract(ctx context.Context, dir string, o ExtractOptions) (Stats, error) {
	var result unpack.Result
	err := i.withLayers(ctx, o, func(layers []unpack.Layer) (err error) {
		result, err = unpack.Extract(ctx, dir, layers, o.unpack(layers))
		return err
	})
	i.unpacked = result.Unpacked
	return Stats{Fetched: i.fetched(), Reused: result.Reused, Written: result.Written, Unpacked: result.Unpacked}, err
}

// BytesToFetch estimates what Extract will fetch, from the indexes alone: the layers that no Local holds, or their
// deltas, minus what the Spool has. A zstd:chunked layer may cost less. A file that is missing from Local may cost
// its whole layer.
func (i *Image) BytesToFetch(o ExtractOptions) int64 {
	var total int64
	missing := i.missing(o)
	for _, layer := range uniqueLayers(i.chain.Manifest().Layers) {
		isMissing := slices.ContainsFunc(missing, func(m v1.Descriptor) bool { return m.Digest == layer.Digest })
		if p := i.choosePatch(layer, o); p != nil && (isMissing || p.uncovers) {
			total += leftOf(p.desc, o)
		} else if isMissing {
			total += leftOf(layer, o)
		}
	}
	return total
}

// ReadFile returns one small file of the image, such as /channel.json. It reads
// and verifies every layer, writes nothing, and follows links within the image.
func (i *Image) ReadFile(ctx context.Context, name string, limit int64) ([]byte, error) {
	head := func(file string, size int64) int {
		if size > limit || path.Clean("/"+file) != path.Clean("/"+name) {
			return 0
		}
		return int(size)
	}
	o := ExtractOptions{LowMemory: true}
	layers := i.layers(o, nil)
	tree, err := unpack.Scan(ctx, layers, o.unpack(layers), unpack.Keep{Head: head})
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	resolved, info, err := judge.Resolve(tree, name)
	if err != nil || !info.Mode().IsRegular() {
		return nil, fault.Refused.Errorf(reason.NoSuchFile, "%s has no file %s: %w", i.info.Name, name, fs.ErrNotExist)
	}
	if info.Size() > limit {
		return nil, fault.Refused.Errorf(reason.Limit, "%s in %s has %s, past the limit of %s", name, i.info.Name, text.Bytes(info.Size()), text.Bytes(limit))
	}
	data, err := fs.ReadFile(tree, resolved)
	if err == nil && int64(len(data)) != info.Size() {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s in %s: %w", name, i.info.Name, err)
	}
	return data, nil
}

func (o ExtractOptions) locals() []unpack.Local {
	locals := make([]unpack.Local, len(o.Local))
	for n, l := range o.Local {
		locals[n] = unpack.Local(l)
	}
	return locals
}

func (o ExtractOptions) unpack(layers []unpack.Layer) unpack.Options {
	return unpack.Options{
		Workers: o.Workers, LowMemory: o.LowMemory, Gentle: o.Gentle, Skip: o.Skip, Only: o.Only,
		Index: o.Index, Local: o.locals(), Clone: o.Clone, Reconcile: o.Reconcile, Intact: o.Intact, CheckLocal: o.CheckLocal,
		Portable: o.Portable, SystemRoot: o.SystemRoot, Progress: o.progress(layers),
	}
}

func (o ExtractOptions) progress(layers []unpack.Layer) func(int, int64) {
	if o.Progress == nil {
		return nil
	}
	p, each := Progress{Layers: len(layers)}, make([]int64, len(layers))
	for _, layer := range layers {
		p.Total += layer.Size
	}
	return func(layer int, done int64) {
		p.Done += done - each[layer]
		each[layer] = done
		p.Layer, p.LayerDone, p.LayerSize = layer, done, layers[layer].Size
		o.Progress(p)
	}
}
