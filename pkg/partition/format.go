package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

const (
	blockSize = footprint.BlockSize
	// Every filesystem that matters here has its signature within this many bytes.
	signatureSpan = 128 << 10
	// Name every feature, because a newer mkfs may enable one that the installed GRUB cannot read.
	ext4Features = "none,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
)

var btrfsFeatures = []string{"extref", "skinny-metadata", "no-holes", "free-space-tree"}

// Format makes the filesystem that belongs directly on the partition.
func (d *Disk) Format(ctx context.Context, name Name) error { return d.Filesystem(name).Format(ctx) }

// Format makes the filesystem, and destroys what its device held.
func (f Filesystem) Format(ctx context.Context) error { return f.format(ctx) }

func (f Filesystem) format(ctx context.Context, ext4Args ...string) error {
	d, name := f.disk, f.name
	device, _, err := f.device.Open()
	if err != nil {
		return err
	}
	if name == Pool {
		err = makeBtrfs(ctx, device)
	} else {
		err = makeExt4(ctx, device, name, ext4Args...)
	}
	if err != nil {
		return fmt.Errorf("format partition %q of %s: %w", name, d.path, err)
	}
	return nil
}

func makeExt4(ctx context.Context, device string, name Name, extra ...string) error {
	features, bytesPerInode, reserved := ext4Features, "16384", "0"
	switch name {
	case RootA, RootB:
		// No journal: a slot is written once, and is discarded if that is interrupted.
		bytesPerInode = strconv.Itoa(footprint.SlotBytesPerInode)
	case Data:
		features, reserved = features+",has_journal,resize_inode", "1"
	default:
		features += ",has_journal"
	}
	args := []string{
		"-q", "-F", "-t", "ext4", "-O", features, "-b", strconv.Itoa(blockSize), "-I", strconv.Itoa(footprint.InodeSize),
		"-i", bytesPerInode, "-m", reserved, "-E", "lazy_itable_init=1,root_owner=0:0", "-L", "osupgrade-" + string(name),
	}
	_, err := tool.Mke2fs.Run(ctx, slices.Concat(args, extra, []string{device})...)
	return err
}

func makeBtrfs(ctx context.Context, device string) error {
	// mkfs.btrfs has no "none", so disable by name each default feature that we do not want.
	list, err := tool.MkfsBtrfs.Run(ctx, "-O", "list-all")
	if err != nil {
		return err
	}
	var features []string
	for line := range strings.Lines(list) {
		name, _, _ := strings.Cut(line, " ")
		if slices.Contains(btrfsFeatures, name) {
			features = append(features, name)
		} else if strings.Contains(line, "default=") {
			features = append(features, "^"+name)
		}
	}
	_, err = tool.MkfsBtrfs.Run(ctx, "-q", "-f", "-O", strings.Join(features, ","), "-s", strconv.Itoa(blockSize),
		"-d", "single", "-m", "dup", "-L", "osupgrade-pool", device)
	return err
}

// Wipe makes a filesystem unrecognisable. The kernel refuses while it is mounted.
func (d *Disk) Wipe(name Name) error {
	device, err := d.device(name)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(device, os.O_WRONLY|os.O_EXCL, 0)
	if err != nil {
		return fmt.Errorf("clear partition %q, which must not be mounted: %w", name, err)
	}
	return errors.Join(record.WriteAtSynced(f, make([]byte, signatureSpan), 0), f.Close())
}

// Probe fails unless the whole partition can be read. For an image file, there must also be room to write all of
// it.
func (d *Disk) Probe(name Name) error {
	p, _ := d.Find(name)
	if _, err := io.Copy(io.Discard, io.NewSectionReader(d.file, p.Start, p.Size)); err != nil || d.sysfs != "" {
		return err
	}
	// A write into a hole needs room on the host.
	if err := unix.Fallocate(int(d.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, p.Start, p.Size); !errors.Is(err, unix.EOPNOTSUPP) {
		return os.NewSyscallError("fallocate", err)
	}
	return nil
}
