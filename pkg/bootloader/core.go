package bootloader

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"

	"github.com/ulikunitz/xz/lzma"
)

// GRUB's core image is diskboot.img, which is one sector and lists the others,
// then a decompressor of a few sectors, and then one LZMA stream.
const (
	coreNextSector   = 0x1f4
	coreSectorCount  = 0x1fc
	coreLoadSegment  = 0x1fe
	corePackedSize   = sectorSize + 0x08
	coreUnpackedSize = sectorSize + 0x0c

	maxUnpackedCore = 16 << 20
	// boot.img and diskboot.img both hold the text of their read error.
	readErrorText = "Read\x00 Error"
)

var le = binary.LittleEndian

// findValidCore returns the core image at the start of a partition, and the offset of its LZMA stream. The core is
// nil unless its structure is valid and its stream unpacks.
func findValidCore(partition []byte, firstSector uint64) (core []byte, streamAt int) {
	if len(partition) < 2*sectorSize || !bytes.Contains(partition[:sectorSize], []byte(readErrorText)) ||
		le.Uint64(partition[coreNextSector:]) != firstSector+1 || le.Uint16(partition[coreLoadSegment:]) != 0x820 {
		return nil, 0
	}
	end := (1 + int(le.Uint16(partition[coreSectorCount:]))) * sectorSize
	packed, unpacked := int(le.Uint32(partition[corePackedSize:])), le.Uint32(partition[coreUnpackedSize:])
	if end > len(partition) || packed < sectorSize || unpacked > maxUnpackedCore {
		return nil, 0
	}
	// Nothing records the decompressor's length, but the stream ends in the last sector.
	for at := max(end-packed-sectorSize+1, 2*sectorSize); at <= end-packed; at++ {
		// The decompressor has no checksum. It has no sector of zeros either, so treat one as damage.
		if unpacks(partition[at:at+packed], unpacked) && !bytes.Contains(partition[:at], make([]byte, sectorSize)) {
			return partition[:at+packed], at
		}
	}
	return nil, 0
}

// unpacks reports whether exactly these bytes decompress to the given size.
func unpacks(stream []byte, size uint32) bool {
	if stream[0] != 0 || stream[1] == 0 {
		return false // how every stream of GRUB's begins
	}
	// grub-mkimage leaves out the header: lc=3, lp=0, pb=2, and a window of 64 KiB.
	header := le.AppendUint64([]byte{0x5d, 0, 0, 1, 0}, uint64(size))
	input := bytes.NewReader(slices.Concat(header, stream))
	r, err := lzma.ReaderConfig{DictCap: 1 << 16}.NewReader(input)
	if err != nil {
		return false
	}
	n, err := io.Copy(io.Discard, r)
	return err == nil && n == int64(size) && input.Len() == 0
}

// plausibleMBR reports whether code looks like GRUB's, and leads to the core.
func plausibleMBR(code []byte, firstSector uint64) bool {
	return code[0] == 0xeb && le.Uint64(code[mbrCoreSector:]) == firstSector && bytes.Contains(code, []byte(readErrorText))
}
