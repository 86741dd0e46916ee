// Package writelog reads the record that QEMU's blklogwrites driver keeps of a
// disk, and rebuilds what a power cut could have left of it.
//
// The format is that of Linux's dm-log-writes, with sectors of 512 bytes.
package writelog

import (
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

const (
	magic  = 0x6a736677736872
	sector = 512

	flagFlush   = 1 << 0
	flagDiscard = 1 << 2
)

// Write is a change to the disk.
type Write struct {
	Offset, Length int64
	Discard        bool  // the range reads as zeros from now on
	at             int64 // where the log has the data
}

// Part is the write cut down to the disk's bytes from start up to end, which must lie within it.
func (w Write) Part(start, end int64) Write {
	w.Offset, w.Length, w.at = start, end-start, w.at+start-w.Offset
	return w
}

// Content is what the write leaves on the disk.
func (w Write) Content(log io.ReaderAt) ([]byte, error) {
	data := make([]byte, w.Length)
	if w.Discard {
		return data, nil
	}
	_, err := log.ReadAt(data, w.at)
	return data, err
}

// Epoch is the writes between two flushes. All earlier epochs are safe on the
// medium, and a power cut may leave any part of this one.
type Epoch []Write

// Read returns the epochs that a flush has ended, so its length is the number of
// flushes so far. The log may still be growing.
func Read(log io.ReaderAt) ([]Epoch, error) {
	var super struct{ Magic, Version, Entries uint64 }
	if err := binary.Read(io.NewSectionReader(log, 0, sector), binary.LittleEndian, &super); err != nil {
		return nil, fmt.Errorf("read the write log's header: %w", err)
	}
	if super.Magic != magic || super.Version != 1 {
		return nil, fmt.Errorf("not a write log: its header is %x", super)
	}
	var epochs []Epoch
	var current Epoch
	at := int64(sector)
	for i := range super.Entries {
		var e struct{ Sector, Sectors, Flags int64 }
		if err := binary.Read(io.NewSectionReader(log, at, sector), binary.LittleEndian, &e); err != nil {
			return nil, fmt.Errorf("read entry %d of the write log: %w", i, err)
		}
		at += sector
		switch {
		case e.Flags == flagFlush:
			epochs, current = append(epochs, current), nil
		case e.Sectors <= 0 || e.Flags&^flagDiscard != 0:
			return nil, fmt.Errorf("entry %d of the write log makes no sense: %+v", i, e)
		case e.Flags == flagDiscard:
			current = append(current, Write{Offset: e.Sector * sector, Length: e.Sectors * sector, Discard: true})
		default:
			current = append(current, Write{Offset: e.Sector * sector, Length: e.Sectors * sector, at: at})
			at += e.Sectors * sector
		}
	}
	return epochs, nil
}

// Apply repeats the writes on a disk.
func (e Epoch) Apply(disk *os.File, log io.ReaderAt) error {
	for _, w := range e {
		var err error
		if w.Discard {
			err = unix.Fallocate(int(disk.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, w.Offset, w.Length)
		} else {
			_, err = io.CopyN(io.NewOffsetWriter(disk, w.Offset), io.NewSectionReader(log, w.at, w.Length), w.Length)
		}
		if err != nil {
			return fmt.Errorf("replay %d bytes at %d: %w", w.Length, w.Offset, err)
		}
	}
	return nil
}

// Subset is what a disk's cache might have got out before the power went: some
// of the writes, and of some of those only a run of sectors.
func (e Epoch) Subset(r *rand.Rand) Epoch {
	share := []float64{0.2, 0.5, 0.9}[r.IntN(3)]
	var kept Epoch
	for _, w := range e {
		if r.Float64() >= share {
			continue
		}
		if sectors := w.Length / sector; r.IntN(4) == 0 {
			skip := r.Int64N(sectors) * int64(r.IntN(2))
			w.Offset, w.at = w.Offset+skip*sector, w.at+skip*sector
			w.Length = (1 + r.Int64N(sectors-skip)) * sector
		}
		kept = append(kept, w)
	}
	return kept
}
