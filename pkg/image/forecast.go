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

// readLog records what was read of each blob, from the source or from a spool. It uses the spool's keys, so some
// ranges of a blob have their own entry.
type readLog struct {
	mu    sync.Mutex
	parts map[digest.Digest]*partRead
}

type partRead struct {
	// furthest is the highest offset that was needed. total counts the bytes read beyond the head that the Image
	// caches, including those read more than once.
	furthest, total int64
}

// note wraps r to record what is read. r starts at the given offset of a part whose first bytes are cached.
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

// fetched counts the bytes of layers and patches since Open. Reading a local file again does not count.
func (i *Image) fetched() (total int64) {
	if !i.isFile() {
		return i.source.Fetched() - i.overhead
	}
	for _, part := range i.reads.parts {
		total += part.furthest
	}
	return total
}

// BytesToFetchAsScanned predicts what another run would fetch to extract the image, from what a Scan with
// CheckLocal has just needed. spoolDir is that run's spool. With scansFirst, that run scans the image too, and so
// fetches twice whatever does not fit in the spool.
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

// MostToFetch is an upper bound on what Preflight, Scan and Extract together fetch with this spool. It holds even
// if no local file can be reused and every delta fails. It does not count what a registry without range requests
// sends again after a broken connection.
func (i *Image) MostToFetch(spoolDir string) int64 {
	layers := uniqueLayers(i.chain.Manifest().Layers)
	var ofLayers, ofPatches int64
	var sizes []int64
	for _, layer := range layers {
		ofLayers, sizes = ofLayers+layer.Size, append(sizes, layer.Size)
		// The ranges of a zstd:chunked layer may fail to reproduce it, and then it is fetched whole too.
		if unpack.IsChunked(layer.Annotations) {
			ofLayers += layer.Size
		}
		// A registry without range requests sends the head twice.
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
	// Reading restarts after each patch that fails, and after a full disk.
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
