package footprint

import (
	"fmt"
	"path"
	"strings"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// How a slot is formatted.
const (
	InodeSize         = 256
	SlotBytesPerInode = 8192
)

// Limits of ext4. Those of btrfs are wider.
const (
	MaxNames = 65000
	// MaxXattrs is one block, less its header and end mark.
	MaxXattrs = BlockSize - 36
)

const (
	xattrsInInode = 88
	linkInInode   = 59
	// A block of a directory ends in a checksum.
	directoryBlock = BlockSize - 12
	// A full block of extents splits in two.
	extentsInInode, extentsPerBlock = 4, 340 / 2
	// Files are written in parallel, so a large one may be split into extents this small.
	blocksPerExtent = 64
)

// XattrSize is the room that ext4 needs for a file's attributes.
func XattrSize(xattrs []fileindex.Xattr) (size int64) {
	const header = 16
	for _, x := range xattrs {
		_, name, _ := strings.Cut(x.Name, ".")
		size += header + roundUp(int64(len(name)), 4) + roundUp(int64(len(x.Value)), 4)
	}
	return size
}

// OnExt4 is the most that the files take.
func (files Files) OnExt4() Usage {
	var blocks, inodes int64
	directories := map[string]int64{}
	for _, f := range files {
		const header = 8
		directories[path.Dir(f.Path)] += header + roundUp(int64(len(path.Base(f.Path))), 4)
		if f.Hardlink {
			continue
		}
		inodes++
		if f.Xattrs > xattrsInInode {
			blocks++
		}
		switch data := divideUp(f.Size-f.Holes, BlockSize); {
		case f.Type == fileindex.Dir:
			directories[f.Path] += 0
		case f.Type == fileindex.Symlink && f.Size > linkInInode:
			blocks++
		case f.Type == fileindex.File && f.Holes > 0:
			blocks += data + extentBlocks(data)
		case f.Type == fileindex.File:
			blocks += data + extentBlocks(data/blocksPerExtent)
		}
	}
	for _, size := range directories {
		blocks += directoryBlocks(size)
	}
	return Usage{blocks * BlockSize, inodes}
}

func extentBlocks(extents int64) int64 {
	if extents <= extentsInInode {
		return 0
	}
	return divideUp(extents, extentsPerBlock)
}

// directoryBlocks returns the blocks for a directory whose entries take size bytes. Beyond one block they go
// into a hash tree, whose leaves may be only half full.
func directoryBlocks(size int64) int64 {
	const dotAndDotDot, leavesPerIndex = 24, 250
	if size+dotAndDotDot <= directoryBlock {
		return 1
	}
	leaves := divideUp(2*size, directoryBlock)
	return leaves + divideUp(leaves, leavesPerIndex) + extentBlocks(leaves+1)
}

// EmptySlot is what is free in a slot of that size once mke2fs has formatted it.
func EmptySlot(size int64) Usage {
	const (
		blocksPerGroup      = 8 * BlockSize
		inodesPerBlock      = BlockSize / InodeSize
		descriptorsPerBlock = BlockSize / 64
		bitmaps             = 2
		// The inodes and blocks that ext4 itself uses, including those of the root and lost+found.
		ownInodes, ownBlocks = 11, 5
	)
	blocks := size / BlockSize
	for {
		groups := divideUp(blocks, blocksPerGroup)
		inodeTable := divideUp(divideUp(size/SlotBytesPerInode, groups), inodesPerBlock)
		overhead := func(group int64) int64 {
			if hasSuperblock(group) {
				return bitmaps + inodeTable + 1 + divideUp(groups, descriptorsPerBlock)
			}
			return bitmaps + inodeTable
		}
		// mke2fs drops the last group if it has little room beyond its own tables.
		if last := blocks % blocksPerGroup; groups > 1 && last > 0 && last < overhead(groups-1)+50 {
			blocks -= last
			continue
		}
		// The kernel reserves some blocks, even from root. Older kernels reserve at most 4096.
		free := blocks - ownBlocks - min(blocks/50, max(4096, blocks/256))
		for group := range groups {
			free -= overhead(group)
		}
		return Usage{free * BlockSize, groups*inodeTable*inodesPerBlock - ownInodes}
	}
}

// hasSuperblock is true of group 0, and of the powers of 3, 5 and 7.
func hasSuperblock(group int64) bool {
	for _, base := range []int64{3, 5, 7} {
		power := int64(1)
		for power < group {
			power *= base
		}
		if power == group {
			return true
		}
	}
	return group == 0
}

// FitSlot fails unless the files can be written into a slot of that size.
func FitSlot(size int64, files Files) error {
	// Leave a margin for the extraction's own directories, and for files that are fragmented to
	// fill the last gaps.
	margin := Usage{Bytes: 512<<10 + size/2000, Inodes: 48}
	need, room := files.OnExt4().Plus(margin), EmptySlot(size)
	if !need.Within(room) {
		return fmt.Errorf("it needs %s, and there is room for %s", need, room)
	}
	return nil
}
