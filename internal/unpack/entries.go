package unpack

import (
	"fmt"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// Entries describes each path of the tree.
func (t *Scanned) Entries() []fileindex.Entry { return t.plan.list() }

// ImageEntries describes each path of an image, from the layer listings in an index. So it shows the image as
// it was built, without any change made to the tree after extraction.
func ImageEntries(index string, diffIDs []digest.Digest, skip []string) ([]fileindex.Entry, error) {
	t, err := treeOfListings([]Local{{Index: index}}, diffIDs)
	if err != nil {
		return nil, err
	}
	t.leaveOut(skip)
	return t.plan().list(), nil
}

func (t *tree) leaveOut(skip []string) {
	t.applySelection(t.root, ".", selection{skip: cleanAll(append([]string{stagingName}, skip...))})
}

func treeOfListings(local []Local, diffIDs []digest.Digest) (*tree, error) {
	return treeOf(diffIDs, func(id digest.Digest, layer int, all *imageUsage) ([]*inode, error) {
		entries, _, err := readListing(local, id, layer, all)
		return entries, err
	})
}

func treeOf(diffIDs []digest.Digest, entriesOf func(id digest.Digest, layer int, all *imageUsage) ([]*inode, error)) (*tree, error) {
	var all imageUsage
	t := newTree(&all)
	for i, id := range diffIDs {
		if err := id.Validate(); err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, err)
		}
		entries, err := entriesOf(id, i, &all)
		if err == nil {
			err = t.apply(entries)
		}
		if err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return t, nil
}

func (p *plan) list() (entries []fileindex.Entry) {
	for e := range p.entries() {
		entries = append(entries, *e)
	}
	return entries
}
