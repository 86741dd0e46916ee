package partition

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// ErrTornSuperblock is wrapped by the error of a mount that may succeed after RepairSuperblock.
var ErrTornSuperblock = errors.New("its superblock has a wrong checksum, as a power cut can leave it")

// ext4's superblock is two sectors long, and each writable mount rewrites it in place. All that a
// mount changes is in the first sector, but the checksum ends the second. A power cut between
// the two leaves a sound filesystem that Linux refuses to mount. GRUB ignores the checksum.
const (
	superblockAt, superblockSize = 1024, 1024
	descriptorSize               = 64

	inodeCountField, blockCountField, firstBlockField, blockShiftField = 0x00, 0x04, 0x14, 0x18
	groupBlocksField, groupInodesField, magicField, stateField         = 0x20, 0x28, 0x38, 0x3a
	firstInodeField, inodeSizeField, uuidField, blockCountHighField    = 0x54, 0x58, 0x68, 0x150
	compatField, incompatField, readOnlyCompatField, checksumField     = 0x5c, 0x60, 0x64, 0x3fc
	descriptorChecksumField                                            = 0x1e

	ext4Magic      = 0xef53
	stateHasErrors = 0x2
	// The bits of ext4Features in each of the three fields, and the bit of metadata_csum alone.
	ourCompat, ourIncompat, ourReadOnlyCompat = 0x28, 0x2c2, 0x46b
	checksumsFeature                          = 0x400
)

// ext4Head is the start of a filesystem: the superblock, and the descriptor of the first group of blocks.
type ext4Head [blockSize + descriptorSize]byte

func readHeadOf(device string) (*ext4Head, error) {
	f, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readHead(f)
}

func readHead(device io.ReaderAt) (*ext4Head, error) {
	h := new(ext4Head)
	_, err := device.ReadAt(h[:], 0)
	return h, err
}

func (h *ext4Head) superblock() []byte  { return h[superblockAt:][:superblockSize] }
func (h *ext4Head) word(at int) uint32  { return le.Uint32(h.superblock()[at:]) }
func (h *ext4Head) short(at int) uint16 { return le.Uint16(h.superblock()[at:]) }

// ext4Checksum is CRC-32C without the final inversion.
func ext4Checksum(parts ...[]byte) uint32 {
	return ^crc32.Checksum(slices.Concat(parts...), crc32.MakeTable(crc32.Castagnoli))
}

// torn reports whether the checksum is wrong while all fields that describe the layout are right. A power cut does
// not damage those fields, and e2fsck would be misled if they were wrong.
func (h *ext4Head) torn(partitionSize int64) bool {
	return h.word(checksumField) != ext4Checksum(h.superblock()[:checksumField]) &&
		h.madeByUs() && h.fits(partitionSize) && h.uuidMatchesDescriptor()
}

func (h *ext4Head) madeByUs() bool {
	has := func(field int, bits uint32) bool { return h.word(field)&bits == bits }
	return h.short(magicField) == ext4Magic && h.word(blockShiftField) == 2 && h.word(firstBlockField) == 0 &&
		h.word(groupBlocksField) == 8*blockSize && h.word(firstInodeField) == 11 && h.short(inodeSizeField) == footprint.InodeSize &&
		has(compatField, ourCompat) && has(incompatField, ourIncompat) && has(readOnlyCompatField, ourReadOnlyCompat)
}

// fits relies on partitions being whole MiB. The filesystem is smaller than its partition until it has grown.
func (h *ext4Head) fits(partitionSize int64) bool {
	const groupBlocks = 8 * blockSize
	blocks := uint64(h.word(blockCountHighField))<<32 | uint64(h.word(blockCountField))
	groups := (blocks + groupBlocks - 1) / groupBlocks
	return blocks > 0 && blocks <= uint64(partitionSize/blockSize) &&
		(blocks == uint64(partitionSize/blockSize) || blocks%(mib/blockSize) == 0) &&
		groups*uint64(h.word(groupInodesField)) == uint64(h.word(inodeCountField))
}

// uuidMatchesDescriptor uses the fact that the UUID is part of every other checksum.
func (h *ext4Head) uuidMatchesDescriptor() bool {
	descriptor, groupNumber := slices.Clone(h[blockSize:]), make([]byte, 4)
	stored := le.Uint16(descriptor[descriptorChecksumField:])
	le.PutUint16(descriptor[descriptorChecksumField:], 0)
	return stored == uint16(ext4Checksum(h.superblock()[uuidField:][:16], groupNumber, descriptor))
}

// markedForCheck returns the superblock with a correct checksum, and with the flag that forces a full e2fsck. So
// the check still happens if the power fails again.
func (h *ext4Head) markedForCheck() []byte {
	s := slices.Clone(h.superblock())
	le.PutUint16(s[stateField:], h.short(stateField)|stateHasErrors)
	le.PutUint32(s[checksumField:], ext4Checksum(s[:checksumField]))
	return s
}

// tornHead is nil unless the device's superblock is torn.
func tornHead(device string, size int64) (*ext4Head, error) {
	if h, err := readHeadOf(device); err != nil || h.torn(size) {
		return h, err
	}
	return nil, nil
}

// RepairSuperblock corrects the checksum of a torn ext4 superblock, and has e2fsck check the whole filesystem. If
// e2fsck finds more than it can safely repair, the checksum is made wrong again. It reports whether it repaired a
// superblock, and fails if that partition is mounted.
func (f Filesystem) RepairSuperblock(ctx context.Context) (repaired bool, err error) {
	device, size, err := f.device.Open()
	if err != nil {
		return false, err
	}
	h, err := tornHead(device, size)
	if h == nil || err != nil {
		return false, err
	}
	if _, err := tool.E2fsck.Path(); err != nil {
		return false, err
	}
	if err := writeSuperblock(device, h.markedForCheck()); err != nil {
		return false, err
	}
	if _, err = e2fsck(ctx, "-fp", device); err != nil {
		return false, errors.Join(err, spoilChecksum(device))
	}
	return true, nil
}

// spoilChecksum makes the checksum wrong, so that Linux does not mount the filesystem and e2fsck uses the spare
// superblock.
func spoilChecksum(device string) error {
	// Read the superblock again, because the journal may have held a later one.
	h, err := readHeadOf(device)
	if err != nil {
		return err
	}
	le.PutUint32(h.superblock()[checksumField:], ^ext4Checksum(h.superblock()[:checksumField]))
	return writeSuperblock(device, h.superblock())
}

func writeSuperblock(device string, superblock []byte) error {
	f, err := os.OpenFile(device, os.O_WRONLY|os.O_EXCL, 0)
	if err != nil {
		return fmt.Errorf("write the superblock: %w", err)
	}
	return errors.Join(record.WriteAtSynced(f, superblock, superblockAt), f.Close())
}
