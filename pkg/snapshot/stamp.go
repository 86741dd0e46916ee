package snapshot

import "fmt"

// From linux/btrfs.h.
const (
	iocSubvolInfo = 0x81f8943c
	iocDevStats   = 0xc4089434
)

type subvolumeInfo struct {
	_    [296]byte
	uuid [16]byte
	_    [32]byte
	// changed is the last transaction in which an inode changed.
	changed uint64
	_       [152]byte
}

type deviceStats struct {
	device, items, _ uint64
	errors           [5]uint64
	_                [121]uint64
}

// Stamp returns a value that changes when a subvolume is written to, or when btrfs counts an error on its
// disk. It returns "" if the kernel cannot tell.
func Stamp(subvolume string) string {
	info, stats := subvolumeInfo{}, deviceStats{device: 1, items: 5}
	if ioctl("describe subvolume", subvolume, iocSubvolInfo, &info) != nil || ioctl("count errors", subvolume, iocDevStats, &stats) != nil {
		return ""
	}
	var errors uint64
	for _, count := range stats.errors {
		errors += count
	}
	return fmt.Sprintf("%x-%d-%d", info.uuid, info.changed, errors)
}
