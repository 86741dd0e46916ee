package footprint

import (
	"fmt"
	"path"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// FitPool fails unless the trees fit into a btrfs pool of that size together.
// Content that an earlier tree has is shared, and so counts once.
func FitPool(size int64, trees ...Files) error {
	const (
		// The start of the device, and two copies of the system chunk.
		fixed = 17 << 20
		// What the kernel keeps back for commits, and reserves for writes under way.
		metadataReserve = 16 << 20
	)
	data, metadata := onBtrfs(trees)
	// Metadata is kept twice, in chunks that data cannot use.
	chunk := min(max(size/20, 32<<20), 256<<20)
	margin := 1<<20 + size/200
	if need := fixed + margin + data + 2*roundUp(metadata+metadataReserve, chunk); need > size {
		return fmt.Errorf("with the deployments that must stay it needs %s", text.Bytes(need))
	}
	return nil
}

func onBtrfs(trees []Files) (data, metadata int64) {
	// The sizes of btrfs's items. A name is in three of them.
	const inode, name, extent, checksum, maxInline = 185, 145, 190, 4, 2048
	earlier := map[fileindex.Sum]bool{}
	for _, files := range trees {
		for _, f := range files {
			metadata += name + 3*int64(len(path.Base(f.Path)))
			if f.Hardlink {
				continue
			}
			metadata += inode + 2*f.Xattrs
			switch blocks := divideUp(f.Size-f.Holes, BlockSize); {
			case f.Type == fileindex.Dir || f.Size == 0:
			case f.Type == fileindex.Symlink || f.Size <= maxInline:
				metadata += extent + f.Size
			case earlier[f.Sum]:
				metadata += extent
			default:
				data, metadata = data+blocks*BlockSize, metadata+extent+blocks*checksum
			}
		}
		for _, f := range files {
			earlier[f.Sum] = f.Sum != fileindex.Sum{}
		}
	}
	// Leaves are about two thirds full.
	return data, metadata * 3 / 2
}
