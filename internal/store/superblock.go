package store

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// btrfs keeps a copy of its superblock, but Linux mounts only by the first. On a disk
// that writes 512 bytes at a time, a power cut can leave that one half written.
const (
	superblockSize = 4096
	superblockAt   = 64 << 10
	spareAt        = 64 << 20

	// Fields of a superblock. Its checksum comes first, and covers all that follows.
	checksumEnd   = 0x20
	positionField = 0x30
	magicField    = 0x40
	btrfsMagic    = "_BHRfS_M"
)

const superblockDamage = "the pool's superblock is damaged"

type superblock [superblockSize]byte

func (s *superblock) checksum() uint32 {
	return crc32.Checksum(s[checksumEnd:], crc32.MakeTable(crc32.Castagnoli))
}

func (s *superblock) whole() bool {
	return string(s[magicField:][:len(btrfsMagic)]) == btrfsMagic && binary.LittleEndian.Uint32(s[:]) == s.checksum()
}

// spareSuperblock gives the pool's copy if that is whole and the first is not, and else nil.
func spareSuperblock(disk *partition.Disk) (*superblock, error) {
	p, _ := disk.Find(partition.Pool)
	if p.Size < spareAt+superblockSize {
		return nil, nil
	}
	var first, spare superblock
	if _, err := disk.File().ReadAt(first[:], p.Start+superblockAt); err != nil || first.whole() {
		return nil, err
	}
	if _, err := disk.File().ReadAt(spare[:], p.Start+spareAt); err != nil || !spare.whole() {
		return nil, err
	}
	return &spare, nil
}

// restoreSuperblock writes only the damaged superblock, so a power cut leaves the pool no worse.
func restoreSuperblock(disk *partition.Disk) (restored bool, err error) {
	release, err := disk.Claim(partition.Pool)
	if err != nil {
		return false, err
	}
	defer release()
	s, err := spareSuperblock(disk)
	if s == nil {
		return false, err
	}
	binary.LittleEndian.PutUint64(s[positionField:], superblockAt)
	binary.LittleEndian.PutUint32(s[:], s.checksum())
	p, _ := disk.Find(partition.Pool)
	return true, record.WriteAtSynced(disk.File(), s[:], p.Start+superblockAt)
}
