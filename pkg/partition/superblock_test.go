package partition

import (
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Whatever passes for torn gets a checksum, so it must have the geometry that mke2fs wrote.
func FuzzTornSuperblock(f *testing.F) {
	testenv.Need(f, "mke2fs")
	path := f.TempDir() + "/boot"
	testenv.Check(f, os.WriteFile(path, nil, 0o600))
	testenv.Check(f, os.Truncate(path, bootSize))
	testenv.Check(f, makeExt4(f.Context(), path, Boot))
	whole, err := readHeadOf(path)
	testenv.Check(f, err)
	const mountTimeField = 0x2c
	geometry := []int{inodeCountField, firstBlockField, blockShiftField, groupBlocksField, groupInodesField, firstInodeField, blockCountHighField}
	for _, field := range append(geometry, mountTimeField, blockCountField, checksumField) {
		f.Add(uint16(field), byte(1))
	}
	f.Fuzz(func(t *testing.T, at uint16, bits byte) {
		h := *whole
		at %= superblockSize
		h.superblock()[at] ^= bits
		torn := h.torn(bootSize)
		if at/4 == mountTimeField/4 && torn != (bits != 0) {
			t.Fatalf("with the bits %x of the mount time changed, torn is %v", bits, torn)
		}
		for _, field := range geometry {
			if torn && h.word(field) != whole.word(field) {
				t.Fatalf("damage at %#x passes for a tear", at)
			}
		}
		if copy(h.superblock(), h.markedForCheck()); h.torn(bootSize) {
			t.Fatal("it is still torn with its new checksum")
		}
	})
}
