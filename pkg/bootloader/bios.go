package bootloader

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/pkg/partition"
)

// A node has no grub-mkimage, so the boot partition keeps a copy of the code
// that a BIOS runs: the MBR's, the core image, and the SHA-256 of both.
const biosCopyName = "bios.img"

// biosCode is GRUB's BIOS code as it is on the disk. A lost part is nil.
type biosCode struct{ mbr, core []byte }

// biosPartition returns false unless a BIOS can boot the disk, which needs 512-byte
// sectors.
func biosPartition(disk *partition.Disk) (partition.Partition, bool) {
	bios, ok := disk.Find(partition.BIOS)
	return bios, ok && disk.SectorSize() == sectorSize
}

// biosCheck is the result of comparing the code on a disk with its copy.
type biosCheck struct {
	// good takes each part from the disk if it is intact there, and otherwise from the copy.
	good, saved biosCode
	faults      []error
}

func checkBIOS(disk *partition.Disk, saved biosCode) (biosCheck, error) {
	c := biosCheck{good: saved, saved: saved}
	bios, ok := biosPartition(disk)
	if !ok {
		return c, nil
	}
	first, mbr, content := uint64(bios.Start/sectorSize), make([]byte, mbrCodeSize), make([]byte, min(bios.Size, 1<<20))
	for at, into := range map[int64][]byte{0: mbr, bios.Start: content} {
		if _, err := disk.File().ReadAt(into, at); err != nil {
			return c, fmt.Errorf("read GRUB's code: %w", err)
		}
	}
	if saved.core == nil || !bytes.HasPrefix(content, saved.core) {
		// An older release may have installed another GRUB without updating the copy. Keep that
		// one.
		if core, streamAt := findValidCore(content, first); core != nil && !sameBuild(core, saved.core, streamAt) {
			c.good.core = core
		} else {
			c.faults = append(c.faults, errors.New("GRUB's core image in the bios partition is damaged, so a BIOS may not boot this disk; UEFI does not need it"))
		}
	}
	if plausibleMBR(mbr, first) && (saved.mbr == nil || !bytes.Equal(c.good.core, saved.core)) {
		c.good.mbr = mbr
	}
	if !bytes.Equal(mbr, c.good.mbr) {
		c.faults = append(c.faults, errors.New("GRUB's code in the MBR is damaged, so a BIOS may not boot this disk; UEFI does not need it"))
	}
	return c, nil
}

// sameBuild compares two compressed streams except for the last sector, where damage may
// go unnoticed by the decompressor.
func sameBuild(core, saved []byte, streamAt int) bool {
	end := len(core) - sectorSize
	return len(saved) > end && bytes.Equal(core[streamAt:end], saved[streamAt:end])
}

func (g GRUB) checkBIOS(disk *partition.Disk) (biosCheck, error) {
	data, err := os.ReadFile(filepath.Join(g.dir, biosCopyName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return biosCheck{}, fmt.Errorf("%s is unreadable: %w", biosCopyName, errors.Unwrap(err))
	}
	var saved biosCode
	if end := len(data) - sha256.Size; end > mbrCodeSize && sha256.Sum256(data[:end]) == [sha256.Size]byte(data[end:]) {
		saved = biosCode{data[:mbrCodeSize], data[mbrCodeSize:end]}
	}
	return checkBIOS(disk, saved)
}

func (g GRUB) saveBIOS(code biosCode) error {
	data := slices.Concat(code.mbr, code.core)
	sum := sha256.Sum256(data)
	if err := replace(filepath.Join(g.dir, biosCopyName), append(data, sum[:]...)); err != nil {
		return fmt.Errorf("write %s: %w", biosCopyName, err)
	}
	return nil
}

// BIOSFaults lists the damage to the MBR's code and the core image, and says whether RepairBIOS can repair it
// without GRUB on the host.
func (g GRUB) BIOSFaults(disk *partition.Disk) (faults []error, fromCopy bool) {
	c, err := g.checkBIOS(disk)
	if err != nil {
		return []error{err}, false
	}
	return c.faults, c.saved.core != nil
}

// CopyBIOS brings the copy of the code up to date, unless the code is damaged.
func (g GRUB) CopyBIOS(disk *partition.Disk) error {
	c, err := g.checkBIOS(disk)
	if err != nil || len(c.faults) > 0 || bytes.Equal(c.good.core, c.saved.core) {
		return err
	}
	return g.saveBIOS(c.good)
}

// RepairBIOS repairs what BIOSFaults lists, from the copy or else from the host's GRUB. It writes only what differs,
// so a power cut cannot make the disk worse.
func (g GRUB) RepairBIOS(ctx context.Context, disk *partition.Disk) error {
	c, err := g.checkBIOS(disk)
	if err != nil || len(c.faults) == 0 {
		return err
	}
	if c.saved.core == nil {
		var l Loader
		if err := l.buildBIOS(ctx); err != nil {
			return fmt.Errorf("GRUB's code for a BIOS is damaged, the disk has no copy, and this host cannot build it: %w", err)
		}
		if c.good, err = l.biosCode(disk); err != nil {
			return err
		}
	}
	return c.good.write(disk)
}

// Install is like Loader.Install, but also keeps copies on the boot partition. It writes the copy of the BIOS code
// first, so that RepairBIOS can finish after a power cut.
func (g GRUB) Install(l *Loader, disk *partition.Disk) error {
	code, err := l.biosCode(disk)
	if code.core != nil {
		err = g.saveBIOS(code)
	}
	// A full boot partition must not keep GRUB off the disk.
	err = errors.Join(err, g.dropESPCopy())
	if installErr := l.Install(disk); installErr != nil {
		return errors.Join(err, installErr)
	}
	return errors.Join(err, g.copyESP(disk))
}
