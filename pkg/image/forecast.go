package image

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/source/oci"
	"github.com/osupgrade/osupgrade/internal/source/ranges"
	"github.com/osupgrade/osupgrade/internal/source/spool"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// readLog notes what was read of each blob, whether from the source or from a spool.
// Its keys are the spool's, so some ranges of a blob have one of their own.
type readLog struct {
	mu    sync.Mutex
	parts map[digest.Digest]*partRead
}

type partRead struct {
	// furthest is how much of it was needed, and total how much of that was read,
	// each time that it was, beyond the head that the Image keeps.
	furthest, total int64
}

// note passes r through, which starts at that offset of a part whose first bytes are kept.
func (l *readLog) note(key digest.Digest, offset int64, kept int, r io.ReadCloser) io.ReadCloser {
	return oci.ReadCloser{Closer: r, Reader: oci.ReaderFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		from := max(offset, int64(kept))
		offset += int64(n)
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.parts == nil {
			l.parts = map[digest.Digest]*partRead{}
		}
		part := cmp.Or(l.parts[key], new(partRead))
		l.parts[key], part.furthest, part.total = part, max(part.furthest, offset), part.total+max(offset-from, 0)
		return n, err
	})}
}

// fetched counts the bytes of layers and patches since Open. Reading a file again is no further fetch.
func (i *Image) fetched() (total int64) {
	if !i.isFile() {
		return i.source.Fetched() - i.overhead
	}
	for _, part := range i.reads.parts {
		total += part.furthest
	}
	return total
}

// BytesToFetchAsScanned is what another run would fetch to extract the image, going by what a Scan
// with CheckLocal has just needed. That run has the spool in this directory. With scansFirst
// it scans the image as well, and so fetches again whatever that spool has no room for.
func (i *Image) BytesToFetchAsScanned(spoolDir string, scansFirst bool) (total int64) {
	if i.isFile() {
		return i.fetched()
	}
	room := spool.Room(spoolDir)
	for _, key := range slices.Sorted(maps.Keys(i.reads.parts)) {
		part, head := i.reads.parts[key], int64(len(i.heads[key]))
		left := part.furthest
		// A head is fetched whole, unless the spool has all of it.
		if have := spool.Have(spoolDir, key); have >= head {
			left = max(left-have, 0)
		}
		if total += left; left <= room {
			room -= left
		} else if scansFirst {
			total += part.total - head
		}
	}
	return total
}

// MostToFetch bounds what a Preflight, a Scan and an Extract with the spool in this directory fetch
// together, even if no local file is of any use and every delta that was found fails. Only what a
// registry without ranges sends again after a broken connection is not counted.
func (i *Image) MostToFetch(spoolDir string) int64 {
	layers := uniqueLayers(i.chain.Manifest().Layers)
	var ofLayers, ofPatches int64
	var sizes []int64
	for _, layer := range layers {
		ofLayers, sizes = ofLayers+layer.Size, append(sizes, layer.Size)
		// Its ranges may turn out not to give the layer.
		if unpack.IsChunked(layer.Annotations) {
			ofLayers += layer.Size
		}
		// A registry without ranges sends the head twice.
		if layer.Size > headSize {
			ofLayers += headSize + gzipTail
		} else if len(layers) > largeHeads {
			ofLayers += smallHead
		}
	}
	patches := slices.Concat(i.patches.all(), i.otherPatches)
	for _, p := range patches {
		ofPatches, sizes = ofPatches+p.Size, append(sizes, p.Size)
	}
	once := ofLayers + ofPatches
	if i.isFile() {
		return once
	}
	// Reading starts anew after each patch that fails, and after a full disk.
	restarts := int64(min(len(patches), maxPatchFailures)) + 1
	most := once + restarts*ranges.MostAhead(sizes)
	if spool.Room(spoolDir) < once {
		most += (restarts + 1 + unpack.MaxRereads) * once
	}
	// What an earlier run has left may be damaged.
	if !spool.IsEmpty(spoolDir) {
		most += once + ofPatches
	}
	return most
}
