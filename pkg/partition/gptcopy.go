package partition

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
)

// Offsets in a GPT header, from the UEFI specification.
const (
	headerCRC        = 16
	headerSelf       = 24
	headerOther      = 32
	headerFirstUsed  = 40
	headerLastUsed   = 48
	headerGUID       = 56
	headerEntries    = 72
	headerCount      = 80
	headerEntrySize  = 84
	headerEntriesCRC = 88
	headerSize       = 92

	headerStart = "EFI PART\x00\x00\x01\x00\x5c\x00\x00\x00"
	entrySize   = 128
)

var le = binary.LittleEndian

// gptCopy is the primary GPT or its backup. It is kept as bytes, so that a repair preserves whatever the owner
// added. A part with a wrong checksum is nil.
type gptCopy struct{ header, entries []byte }

func (c gptCopy) valid() bool { return c.entries != nil }

// lba gives a sector number from the header.
func (c gptCopy) lba(field int) int64 { return int64(le.Uint64(c.header[field:])) }

func (c gptCopy) guid() string { return string(c.header[headerGUID:headerEntries]) }

// mirror gives the other copy, with its entries at the given sector.
func (c gptCopy) mirror(entries int64) gptCopy {
	header := bytes.Clone(c.header)
	le.PutUint64(header[headerSelf:], uint64(c.lba(headerOther)))
	le.PutUint64(header[headerOther:], uint64(c.lba(headerSelf)))
	le.PutUint64(header[headerEntries:], uint64(entries))
	le.PutUint32(header[headerCRC:], headerChecksum(header))
	return gptCopy{header, c.entries}
}

func headerChecksum(header []byte) uint32 {
	return crc32.ChecksumIEEE(slices.Concat(header[:headerCRC], make([]byte, 4), header[headerCRC+4:headerSize]))
}

// readCopy reads the GPT whose header is at a sector. Damage is not an error.
func (d *Disk) readCopy(lba int64) (gptCopy, error) {
	header, err := d.readSectors(lba, d.sector)
	if err != nil || !bytes.HasPrefix(header, []byte(headerStart)) || le.Uint32(header[headerCRC:]) != headerChecksum(header) {
		return gptCopy{}, err
	}
	c, size := gptCopy{header: header}, int64(le.Uint32(header[headerCount:]))*entrySize
	if c.lba(headerSelf) != lba || le.Uint32(header[headerEntrySize:]) != entrySize || size > mib {
		return gptCopy{}, nil
	}
	entries, err := d.readSectors(c.lba(headerEntries), size)
	if err == nil && crc32.ChecksumIEEE(entries) == le.Uint32(header[headerEntriesCRC:]) {
		c.entries = entries
	}
	return c, err
}

// readSectors gives zeros for what lies outside the disk.
func (d *Disk) readSectors(lba, size int64) ([]byte, error) {
	data := make([]byte, size)
	if lba < 0 || lba > d.size/d.sector {
		return data, nil
	}
	if _, err := d.file.ReadAt(data, lba*d.sector); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data, nil
}

// writeCopy flushes the entries before the header that holds their checksum.
func (d *Disk) writeCopy(c gptCopy) error {
	if err := d.writeAt(c.entries, c.lba(headerEntries)*d.sector); err != nil {
		return err
	}
	return d.writeAt(c.header, c.lba(headerSelf)*d.sector)
}
