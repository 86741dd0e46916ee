package unpack

import (
	"errors"
	"io/fs"
	"iter"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

var errNoListing = errors.New("no local tree has a listing of the layer")

// readListing returns a layer's entries from the first undamaged local listing of it. A listing is only ever
// written from a stream that matched its diff id.
func readListing(local []Local, diffID digest.Digest, layer int, all *imageUsage) ([]*inode, fileindex.Encoded, error) {
	for _, l := range local {
		var entries layerEntries
		used := usageShare{all: all}
		listing, err := fileindex.Layer(diffID).Load(l.Index, func(e fileindex.Entry) error {
			entries.add(e, layer)
			return used.addEntry(&e)
		})
		if err == nil || errors.Is(err, fault.Refused) {
			return entries.list, listing, err
		}
		used.release()
		if !errors.Is(err, fs.ErrNotExist) {
			logrus.Warnf("Not reusing a layer: %v", err)
		}
	}
	return nil, fileindex.Encoded{}, errNoListing
}

func entriesIn(inodes []*inode) iter.Seq[*fileindex.Entry] {
	return func(yield func(*fileindex.Entry) bool) {
		for _, n := range inodes {
			if !yield(&n.Entry) {
				return
			}
		}
	}
}

// Missing lists the layers that will have to be fetched, going by the indexes alone. An
// extraction may need more: a local file can be damaged, and which files survive is known only
// once every layer's listing is available.
func Missing(layers []Layer, local []Local) (missing []int) {
	for i, layer := range layers {
		if layer.DiffID.Validate() != nil || !slices.ContainsFunc(local, func(l Local) bool { return fileindex.Layer(layer.DiffID).IsSoundIn(l.Index) }) {
			missing = append(missing, i)
		}
	}
	if missing != nil {
		return missing
	}
	var diffIDs []digest.Digest
	for _, layer := range layers {
		diffIDs = append(diffIDs, layer.DiffID)
	}
	t, err := treeOfListings(local, diffIDs)
	if err != nil {
		return nil
	}
	lf := openLocalFiles(local)
	defer lf.close()
	needed := map[int]bool{}
	for _, n := range t.plan().nonDirs {
		if n.isFile() && n.Size > 0 && len(lf.copies(n.Size, n.Sum)) == 0 {
			needed[int(n.layer)] = true
		}
	}
	return slices.Sorted(maps.Keys(needed))
}
