package unpack

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// Two images may share a layer with a file that the older image replaces or deletes, and the newer one does
// not. We say that the newer image uncovers that file. A tree of the older image has the layer's listing but
// not the file, so a delta carries a patch that produces a tar of only such files. The listing has their sums,
// so that tar need not be trusted.

// sumRecord is the PAX record that says which content a member of that tar holds.
const sumRecord = "OSUPGRADE.blake3"

// Listings has the entries of layers in memory, by diff id.
type Listings map[digest.Digest]fileindex.Encoded

// Listings gives those of the layers that were scanned.
func (t *Scanned) Listings() Listings {
	all := Listings{}
	for i, layer := range t.job.layers {
		all[layer.DiffID] = t.job.listings[i]
	}
	return all
}

// Add lists a layer, given its verified tar.
func (l Listings) Add(ctx context.Context, layer Layer, archive io.Reader) error {
	j, err := newJob([]Layer{layer}, Options{})
	if err != nil {
		return err
	}
	r := &tarReader{job: j, usage: usageShare{all: &j.totalUsage}, wanted: func(*inode) bool { return false }}
	if err := r.read(ctx, archive); err != nil {
		return err
	}
	l[layer.DiffID] = fileindex.Layer(layer.DiffID).Encode(entriesIn(r.entries.list))
	return nil
}

// Uncovered lists the files that the newer image takes from a layer of the older, and whose content
// is nowhere in the older image's tree. The images are given by their diff ids, and so is the result.
func (l Listings) Uncovered(older, newer []digest.Digest, skip []string) (map[digest.Digest][]fileindex.Entry, error) {
	before, err := l.files(older, skip)
	if err != nil {
		return nil, err
	}
	after, err := l.files(newer, skip)
	if err != nil {
		return nil, err
	}
	held := make(map[fileindex.Sum]bool, len(before))
	for _, n := range before {
		held[n.Sum] = true
	}
	uncovered := map[digest.Digest][]fileindex.Entry{}
	for _, n := range after {
		if id := newer[n.layer]; !held[n.Sum] && slices.Contains(older, id) {
			uncovered[id] = append(uncovered[id], n.Entry)
		}
	}
	return uncovered, nil
}

// files gives the regular files of an image that are not empty.
func (l Listings) files(diffIDs []digest.Digest, skip []string) ([]*inode, error) {
	t, err := treeOf(diffIDs, func(id digest.Digest, layer int, _ *imageUsage) ([]*inode, error) {
		var entries layerEntries
		err := l[id].Read(func(e fileindex.Entry) error {
			entries.add(e, layer)
			return nil
		})
		return entries.list, err
	})
	if err != nil {
		return nil, err
	}
	t.leaveOut(skip)
	return slices.DeleteFunc(t.plan().nonDirs, func(n *inode) bool { return !n.isFile() || n.Size == 0 }), nil
}

// WriteUncovered writes the tar of some uncovered files.
func WriteUncovered(w io.Writer, files []fileindex.Entry, open func(fileindex.Entry) (io.Reader, error)) error {
	archive := tar.NewWriter(w)
	for _, e := range files {
		content, err := open(e)
		if err != nil {
			return err
		}
		records := map[string]string{sumRecord: hex.EncodeToString(e.Sum[:])}
		if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: e.Path, Size: e.Size, PAXRecords: records}); err != nil {
			return err
		}
		if _, err := io.Copy(archive, content); err != nil {
			return err
		}
	}
	return archive.Close()
}

// takeUncovered stores the missing files that a layer's Uncovered patch has, and removes them from missing.
func (j *job) takeUncovered(ctx context.Context, index int, missing map[int32]*inode) error {
	layer := j.layers[index]
	lock := j.blobLocks[layer.Digest]
	lock.Lock()
	defer lock.Unlock()

	bySum := map[string][]*inode{}
	for _, n := range missing {
		sum := hex.EncodeToString(n.Sum[:])
		bySum[sum] = append(bySum[sum], n)
	}
	var storeErr error
	err := j.applyPatch(ctx, index, layer.Uncovered, func(ctx context.Context, patched io.Reader, _ func()) error {
		archive := tar.NewReader(patched)
		for {
			h, err := archive.Next()
			if err == io.EOF { //nolint:errorlint // A wrapped EOF is a failure of the source.
				_, err = io.Copy(io.Discard, patched)
				return err
			} else if h == nil {
				return err
			}
			sum := h.PAXRecords[sumRecord]
			if len(bySum[sum]) == 0 || bySum[sum][0].Size != h.Size {
				continue
			}
			n, content := bySum[sum][0], &failureKeeper{r: archive}
			found := *n
			found.stored = 0
			if err := j.contents.store(ctx, &found, content); content.failure != nil {
				return content.failure
			} else if storeErr = err; err != nil {
				return nil
			}
			if found.Sum != n.Sum {
				storeErr = j.dropAll([]*inode{&found})
				return fmt.Errorf("it does not reproduce %s, so it is wrong or a local file is damaged", quote(n.Path))
			}
			n.stored, n.downloaded, bySum[sum] = found.stored, true, bySum[sum][1:]
			delete(missing, n.ordinal)
		}
	})
	if err != nil {
		err = &PatchError{layer.Digest, err}
	}
	return cmp.Or(ctx.Err(), storeErr, err)
}

// failureKeeper remembers a read error, so that it can be told from a failure to store the file.
type failureKeeper struct {
	r       io.Reader
	failure error
}

func (k *failureKeeper) Read(p []byte) (int, error) {
	n, err := k.r.Read(p)
	if err != nil && err != io.EOF {
		k.failure = err
	}
	return n, err
}
