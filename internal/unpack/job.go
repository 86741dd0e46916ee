package unpack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// job is one pass over an image's layers, for Extract or for Scan.
type job struct {
	layers    []Layer
	options   Options
	selection selection
	budget    budget
	local     *localFiles
	contents  contentStore
	patching  patching

	totalUsage  imageUsage
	freeWriters chan struct{}
	windows     *semaphore.Weighted
	decoders    idleDecoders
	// blobLocks keep a layer that is listed twice from being read twice at once.
	blobLocks map[digest.Digest]*sync.Mutex
	reporting sync.Mutex
	// dropped lists the attribute names that a warning was logged for.
	dropped []string
	// listings are kept for the index, if listing is set.
	listing  bool
	listings []fileindex.Encoded
	// listingDir, if set, is where the listings are kept until the index is written.
	listingDir string
}

func newJob(layers []Layer, o Options) (*job, error) {
	j := &job{
		layers: layers, options: o, budget: budgetFor(o), listing: o.Index != "",
		selection: selection{skip: cleanAll(append([]string{stagingName}, o.Skip...)), only: cleanAll(o.Only)},
		blobLocks: map[digest.Digest]*sync.Mutex{}, listings: make([]fileindex.Encoded, len(layers)),
	}
	j.freeWriters = make(chan struct{}, j.budget.writers)
	j.windows, j.decoders = semaphore.NewWeighted(j.budget.windows), make(idleDecoders, j.budget.windows/usualWindow)
	for i, layer := range layers {
		if err := errors.Join(layer.Digest.Validate(), layer.DiffID.Validate()); err != nil {
			return nil, fault.Refused.Errorf(reason.BadDigest, "layer %d has the digest %s and the diff id %s: %w",
				i+1, quote(string(layer.Digest)), quote(string(layer.DiffID)), err)
		}
		j.blobLocks[layer.Digest] = new(sync.Mutex)
	}
	j.local = openLocalFiles(o.Local)
	return j, nil
}

func cleanAll(paths []string) (clean []string) {
	for _, p := range paths {
		clean = append(clean, fileindex.Clean(p))
	}
	return clean
}

// buildTree gets every layer's entries, several layers at a time, and applies them in order.
func (j *job) buildTree(parent context.Context) (*tree, error) {
	t := newTree(&j.totalUsage)
	t.portable = j.options.Portable
	ready := make([]chan []*inode, len(j.layers))
	for i := range ready {
		ready[i] = make(chan []*inode, 1)
	}
	group, ctx := errgroup.WithContext(parent)
	group.SetLimit(1 + j.budget.parallelLayers)
	group.Go(func() error { return j.applyInOrder(ctx, t, ready) })
	for i := range j.layers {
		group.Go(func() error {
			entries, err := j.entriesOf(ctx, i)
			if err == nil {
				ready[i] <- entries
			}
			return j.wrapLayerError(i, err)
		})
	}
	// A cancelled read fails like a truncated layer, so report the cancellation first.
	if err := group.Wait(); err != nil {
		return nil, cmp.Or(parent.Err(), j.patching.blame(err))
	}
	// Free the decoders, since the next steps need the memory.
	j.decoders = nil
	t.applySelection(t.root, ".", j.selection)
	if j.options.SystemRoot {
		t.openRoot()
	}
	return t, j.dropOrphans(t)
}

func (j *job) applyInOrder(ctx context.Context, t *tree, ready []chan []*inode) error {
	for i := range ready {
		select {
		case entries := <-ready[i]:
			if err := t.apply(entries); err != nil {
				return j.wrapLayerError(i, err)
			}
			if err := j.dropOrphans(t); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (j *job) entriesOf(ctx context.Context, index int) ([]*inode, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	layer := j.layers[index]
	entries, listing, err := readListing(j.options.Local, layer.DiffID, index, &j.totalUsage)
	// Check a stored listing's attributes too: an older osupgrade may have written it without this check.
	for i := 0; i < len(entries) && err == nil; i++ {
		err = j.checkXattrs(&entries[i].Entry)
	}
	if errors.Is(err, errNoListing) {
		entries, err = j.fetch(ctx, index, &j.totalUsage, func(n *inode) bool { return j.selection.takes(n.Path) })
		if err == nil && j.listing {
			listing = fileindex.Layer(layer.DiffID).EncodeIn(j.listingDir, entriesIn(entries))
		}
	}
	if err != nil {
		return nil, err
	}
	j.listings[index] = listing
	j.report(index, layer.Size)
	return entries, nil
}

// refetch reads layers again, for the files of the final tree whose content neither the first pass nor a local
// tree supplied.
func (j *job) refetch(parent context.Context, missing []*inode) error {
	byLayer := map[int]map[int32]*inode{}
	for _, n := range missing {
		if byLayer[int(n.layer)] == nil {
			byLayer[int(n.layer)] = map[int32]*inode{}
		}
		byLayer[int(n.layer)][n.ordinal] = n
	}
	group, ctx := errgroup.WithContext(parent)
	group.SetLimit(j.budget.parallelLayers)
	for _, index := range slices.Sorted(maps.Keys(byLayer)) {
		group.Go(func() error { return j.wrapLayerError(index, j.refetchLayer(ctx, index, byLayer[index])) })
	}
	err := group.Wait()
	return cmp.Or(parent.Err(), j.patching.blame(err))
}

func (j *job) refetchLayer(ctx context.Context, index int, missing map[int32]*inode) error {
	if j.layers[index].Uncovered != nil {
		if err := j.takeUncovered(ctx, index, missing); err != nil || len(missing) == 0 {
			return err
		}
	}
	entries, err := j.fetch(ctx, index, new(imageUsage), func(n *inode) bool { return missing[n.ordinal] != nil })
	if err != nil {
		return err
	}
	for ordinal, n := range missing {
		if int(ordinal) >= len(entries) || entries[ordinal].Sum != n.Sum {
			return fmt.Errorf("its local listing is wrong about %s: upgrade with --reinstall", quote(n.Path))
		}
		n.stored, n.downloaded = entries[ordinal].stored, entries[ordinal].downloaded
	}
	j.report(index, j.layers[index].Size)
	return nil
}

// wrapLayerError adds the layer's number and digest to a refusal.
func (j *job) wrapLayerError(index int, err error) error {
	if !errors.Is(err, fault.Refused) {
		return err
	}
	return fmt.Errorf("layer %d of %d (%s): %w", index+1, len(j.layers), j.layers[index].Digest, err)
}

func (j *job) dropOrphans(t *tree) error {
	orphans := t.orphans
	t.orphans = nil
	return j.dropAll(orphans)
}

func (j *job) dropAll(inodes []*inode) error {
	for _, n := range inodes {
		if n.stored != 0 {
			if err := j.contents.drop(n); err != nil {
				return err
			}
			n.stored = 0
		}
	}
	return nil
}

func (j *job) report(layer int, done int64) {
	if j.options.Progress != nil {
		j.reporting.Lock()
		defer j.reporting.Unlock()
		j.options.Progress(layer, done)
	}
}
