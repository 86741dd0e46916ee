package snapshot

import (
	"github.com/osupgrade/osupgrade/internal/base/btrfs"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

const superblockDamage = "the pool's superblock is damaged"

func readSuperblock(disk *partition.Disk, at int64) (*btrfs.Superblock, error) {
	p, _ := disk.Find(partition.Pool)
	var s btrfs.Superblock
	_, err := disk.File().ReadAt(s[:], p.Start+at)
	return &s, err
}

// poolID asks the disk, since Linux makes up another id for a pool whose clone is mounted.
func poolID(disk *partition.Disk) (*btrfs.ID, error) {
	first, err := readSuperblock(disk, btrfs.FirstAt)
	return new(first.ID()), err
}

// spareSuperblock gives the pool's copy if that is whole and the first is not, and else nil.
func spareSuperblock(disk *partition.Disk) (*btrfs.Superblock, error) {
	if p, _ := disk.Find(partition.Pool); p.Size < btrfs.SpareAt+btrfs.SuperblockSize {
		return nil, nil
	}
	if first, err := readSuperblock(disk, btrfs.FirstAt); err != nil || first.Whole() {
		return nil, err
	}
	spare, err := readSuperblock(disk, btrfs.SpareAt)
	if err != nil || !spare.Whole() {
		return nil, err
	}
	return spare, nil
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
	s.MakeFirst()
	p, _ := disk.Find(partition.Pool)
	return true, record.WriteAtSynced(disk.File(), s[:], p.Start+btrfs.FirstAt)
}
