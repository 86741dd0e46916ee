// Package volume finds the filesystems of a machine that osupgrade did not partition.
package volume

import (
	"fmt"
	"io"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/base/record"
)

// Kind is what a filesystem lies on directly.
type Kind string

// The kinds. A whole disk counts as a Partition.
const (
	Partition Kind = "partition"
	LVM       Kind = "LVM"
	RAID      Kind = "RAID"
)

// Volume names a filesystem in a way that holds from boot to boot.
type Volume struct {
	// Type is the kernel's driver: ext4, xfs, btrfs or vfat.
	Type string `json:"type"`
	UUID string `json:"uuid"`
	Kind Kind   `json:"kind"`
	// Subvolume is the path of a btrfs subvolume, or "".
	Subvolume string         `json:"subvolume,omitempty"`
	Rest      record.Unknown `json:",embed"`
}

// superblock has an empty fsType for a filesystem that is not known here.
type superblock struct {
	fsType, uuid string
	// orphanFile is a feature of ext4 that older tools do not know.
	orphanFile bool
}

func readSuperblock(device string) (superblock, error) {
	f, err := os.Open(device)
	if err != nil {
		return superblock{}, err
	}
	defer f.Close()
	head := make([]byte, 0x11000)
	if _, err := io.ReadFull(f, head); err != nil {
		return superblock{}, fmt.Errorf("read %s: %w", device, err)
	}
	has := func(at int, magic string) bool { return string(head[at:at+len(magic)]) == magic }
	uuid := func(at int) string {
		u := head[at:]
		return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:16])
	}
	serial := func(at int) string {
		return fmt.Sprintf("%02X%02X-%02X%02X", head[at+3], head[at+2], head[at+1], head[at])
	}
	switch {
	case has(0, "XFSB"):
		return superblock{fsType: "xfs", uuid: uuid(32)}, nil
	case has(510, "\x55\xaa") && has(82, "FAT32"):
		return superblock{fsType: "vfat", uuid: serial(67)}, nil
	case has(510, "\x55\xaa") && has(54, "FAT1"):
		return superblock{fsType: "vfat", uuid: serial(39)}, nil
	case has(0x10040, "_BHRfS_M"):
		return superblock{fsType: "btrfs", uuid: uuid(0x10020)}, nil
	case has(0x438, "\x53\xef"):
		return superblock{fsType: "ext4", uuid: uuid(0x468), orphanFile: head[0x45d]&0x10 != 0}, nil
	}
	return superblock{}, nil
}

// Device is a block device with a filesystem that is known here.
type Device struct {
	Volume
	Path string
}

// Access is what a device is mounted for.
type Access int

// Look replays no journal, so nothing on the device changes.
const (
	Look Access = iota
	Write
)

// Mount gives a mount that lasts until the file is closed.
func (d Device) Mount(access Access) (*os.File, error) {
	options := []string{"source=" + d.Path}
	if d.Type == "btrfs" {
		options = append(options, "subvol=/"+d.Subvolume)
	}
	if d.Type == "vfat" {
		options = append(options, "umask=022")
	}
	if access == Look {
		options = append(options, "ro")
		if noReplay := map[string]string{"ext4": "noload", "xfs": "norecovery", "btrfs": "rescue=nologreplay"}[d.Type]; noReplay != "" {
			options = append(options, noReplay)
		}
	}
	mount, err := blockdev.Mount(d.Type, options, access == Write)
	if err != nil {
		return nil, fmt.Errorf("mount the %s filesystem %s: %w", d.Type, d.UUID, err)
	}
	return mount, nil
}
