// Package btrfs describes the layout of btrfs's superblock.
//
// btrfs keeps a spare superblock, but Linux mounts only from the first. On a disk that writes 512 bytes at a time,
// a power cut can leave either one half written.
package btrfs

import (
	"encoding/binary"
	"hash/crc32"
)

// The superblock's size, and the offsets of the first and the spare in their partition.
const (
	SuperblockSize = 4096
	FirstAt        = 64 << 10
	SpareAt        = 64 << 20
)

// Offsets in a superblock. The checksum comes first, and covers everything from ChecksumEnd on.
const (
	ChecksumEnd   = 0x20
	IDField       = 0x20
	PositionField = 0x30
	// The system chunks locate the chunk tree, which maps all other addresses.
	SystemChunksField, SystemChunksSize = 0x32b, 2048

	magicField = 0x40
	magic      = "_BHRfS_M"
)

// ID is a filesystem's UUID.
type ID [16]byte

// Superblock is one copy, as it is on the disk.
type Superblock [SuperblockSize]byte

func (s *Superblock) checksum() uint32 {
	return crc32.Checksum(s[ChecksumEnd:], crc32.MakeTable(crc32.Castagnoli))
}

// Whole reports whether Linux would accept it.
func (s *Superblock) Whole() bool {
	return string(s[magicField:][:len(magic)]) == magic && binary.LittleEndian.Uint32(s[:]) == s.checksum()
}

// ID returns the filesystem's UUID.
func (s *Superblock) ID() ID { return ID(s[IDField:]) }

// MakeFirst turns a spare into the first superblock.
func (s *Superblock) MakeFirst() {
	binary.LittleEndian.PutUint64(s[PositionField:], FirstAt)
	binary.LittleEndian.PutUint32(s[:], s.checksum())
}
