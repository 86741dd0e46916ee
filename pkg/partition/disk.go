// Package partition creates and reads the disks that osupgrade boots from: their GPT, filesystems and
// mounts. Its exports may change in any release.
//
// Mounts and loop devices hang on file descriptors and appear under no path,
// so a process that is killed leaves none behind.
package partition

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/sysfs"
)

// Name is a partition's name in the GPT.
type Name string

// The partitions. A disk has either RootA and RootB, or Pool.
const (
	BIOS  Name = "bios"
	ESP   Name = "esp"
	Boot  Name = "boot"
	RootA Name = "root-a"
	RootB Name = "root-b"
	Pool  Name = "pool"
	Data  Name = "data"
)

// GRUB finds partitions by number, so the numbers never change.
var numbers = map[Name]int{BIOS: 1, ESP: 2, Boot: 3, RootA: 4, Pool: 4, RootB: 5, Data: 6}

// Partition is one entry of the GPT. Start and Size are in bytes.
type Partition struct {
	Name        Name
	UUID        string
	Start, Size int64
}

// Access says how a disk is opened.
type Access int

const (
	// Look writes nothing, not even a journal replay, and is safe while another process writes.
	Look Access = iota
	// Offline is for writing to a disk that nothing else uses.
	Offline
	// Online is for the disk of the running system.
	Online
)

// Disk is a block device or an image file.
type Disk struct {
	path   string
	access Access
	file   *os.File
	sysfs  sysfs.Dir // empty for an image file
	sector int64
	size   int64
	table  *gpt.Table
	loops  map[Name]*os.File
	// wrongSectors is set, and table is nil, if the table is for another sector size.
	wrongSectors error
}

// Open opens a disk. It need not have partitions yet: see Installed and Create.
// An image file has the sector size that it was made for, or else 512 bytes.
func Open(path string, access Access) (*Disk, error) {
	// The running system must keep using the device that its root is mounted from.
	if access != Online {
		path = Resolve(path)
	}
	return open(path, access)
}

func open(path string, access Access) (*Disk, error) {
	flag := os.O_RDWR
	if access == Look {
		flag = os.O_RDONLY
	}
	// O_NONBLOCK keeps a pipe or a drive with no medium from hanging the open.
	file, err := os.OpenFile(path, flag|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	d := &Disk{path: path, access: access, file: file, sector: 512, loops: map[Name]*os.File{}}
	if err = d.readGeometry(); err == nil && access == Offline {
		err = d.awaitUnused()
	}
	if err == nil {
		err = d.findSectorSize()
	}
	if err == nil && d.wrongSectors == nil {
		err = d.loadTable()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return d, nil
}

func (d *Disk) readGeometry() error {
	var st unix.Stat_t
	if err := unix.Fstat(int(d.file.Fd()), &st); err != nil {
		return fmt.Errorf("stat %s: %w", d.path, err)
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFBLK:
		d.sysfs = sysfs.BlockDevice(st.Rdev)
		if err := d.checkPlainDisk(); err != nil {
			return err
		}
		sector, err := unix.IoctlGetUint32(int(d.file.Fd()), unix.BLKSSZGET)
		if err != nil {
			return fmt.Errorf("sector size of %s: %w", d.path, err)
		}
		d.sector = int64(sector)
		// Drop the cache. While a partition is mounted, the kernel would keep returning the table and the boot code as it
		// first read them.
		_ = unix.Fadvise(int(d.file.Fd()), 0, 0, unix.FADV_DONTNEED)
	default:
		return fault.Usage.Errorf(reason.NotADisk, "%s is neither a block device nor an image file", d.path)
	}
	var err error
	d.size, err = d.file.Seek(0, io.SeekEnd)
	return err
}

func (d *Disk) checkPlainDisk() error {
	switch {
	case d.sysfs.IsPartition() || isMapPartition(d.sysfs):
		return fault.Usage.Errorf(reason.NotADisk, "%s is a partition: name the whole disk", d.path)
	case d.sysfs.Read("md/level") != "":
		return fault.Usage.Errorf(reason.UnsupportedDisk, "%s is a RAID array, and mirrored disks are not supported: name a plain disk", d.path)
	case d.sysfs.Read("dm/name") != "" && !isMap(d.sysfs):
		return fault.Usage.Errorf(reason.UnsupportedDisk, "%s is a device-mapper volume, and encrypted or mirrored disks are not supported: name a plain disk or a multipath map", d.path)
	}
	return nil
}

// Close releases the disk. Close its mounts first.
func (d *Disk) Close() error {
	var err error
	for _, loop := range d.loops {
		err = errors.Join(err, loop.Close())
	}
	return errors.Join(err, d.file.Close())
}

// File gives raw access, for the boot code. The disk keeps ownership.
func (d *Disk) File() *os.File { return d.file }

// SectorSize is the logical sector size in bytes.
func (d *Disk) SectorSize() int64 { return d.sector }

// Arch is the architecture that an installed disk was made for, as in GOARCH. Only amd64 has the bios partition.
// If that was deleted, the gap before the ESP still shows it.
func (d *Disk) Arch() string {
	if esp, ok := d.Find(ESP); ok && esp.Start == firstPartition && d.entry(BIOS) == nil {
		return "arm64"
	}
	return "amd64"
}

// Find looks a partition up.
func (d *Disk) Find(name Name) (Partition, bool) {
	p := d.entry(name)
	if p == nil {
		return Partition{}, false
	}
	return Partition{
		Name:  name,
		UUID:  strings.ToLower(p.GUID),
		Start: int64(p.Start) * d.sector,
		Size:  int64(p.End-p.Start+1) * d.sector,
	}, true
}

func (d *Disk) entry(name Name) *gpt.Partition {
	if d.table == nil {
		return nil
	}
	for _, p := range d.table.Partitions {
		if p.Name == string(name) && p.Index == numbers[name] {
			return p
		}
	}
	return nil
}

// Installed returns an error unless the disk holds a finished installation.
func (d *Disk) Installed() error {
	has := func(name Name) bool { return d.entry(name) != nil }
	if unfinished, err := d.unfinished(); err != nil {
		return err
	} else if unfinished {
		return fault.Failed.Errorf(reason.NotInstalled, "the installation on %s was interrupted: run the same install again", d.path)
	}
	if d.wrongSectors != nil {
		return d.wrongSectors
	}
	if has(Boot) && has(Data) && (has(Pool) || has(RootA) && has(RootB)) {
		return nil
	}
	if ours, err := d.hasBootLabel(); err != nil {
		return err
	} else if ours && d.table == nil {
		return d.tablesLost()
	}
	return fault.Failed.Errorf(reason.NotInstalled,
		"osupgrade did not install %s: check the name; osupgrade install --help explains how to install on a disk, and osupgrade adopt --help how to convert a running machine", d.path)
}
