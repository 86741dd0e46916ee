package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
)

// Bytes reads a partition as it lies on the disk.
func (d *Disk) Bytes(name Name) *io.SectionReader {
	p, _ := d.Find(name)
	// The partition has a cache of its own, and a mount may have written through that.
	_ = unix.Fadvise(int(d.file.Fd()), p.Start, p.Size, unix.FADV_DONTNEED)
	return io.NewSectionReader(d.file, p.Start, p.Size)
}

// ViewBoot reads a boot partition that Linux refuses to mount, as GRUB would: without the journal, and ignoring
// checksums. It mounts a copy in memory, and so is safe while another process writes.
func (d *Disk) ViewBoot() (*Mount, error) {
	return d.mountBootCopy(func(image *os.File) error {
		h, err := readHead(image)
		if err != nil {
			return err
		}
		le.PutUint32(h.superblock()[readOnlyCompatField:], h.word(readOnlyCompatField)&^checksumsFeature)
		_, err = image.WriteAt(h.superblock(), superblockAt)
		return err
	})
}

// SalvageBoot is like ViewBoot, but recovers more than GRUB can read. If the superblock or the group descriptors
// are lost, mke2fs rewrites them in the copy, which makes the remaining files reachable.
func (d *Disk) SalvageBoot(ctx context.Context) (*Mount, error) {
	if view, err := d.ViewBoot(); err == nil {
		return view, nil
	}
	return d.mountBootCopy(func(image *os.File) error {
		// The last -E counts.
		return makeExt4(ctx, blockdev.PathForChild(image), Boot, "-S", "-O", "^metadata_csum,^has_journal", "-E", "nodiscard")
	})
}

func (d *Disk) mountBootCopy(prepare func(image *os.File) error) (*Mount, error) {
	image, err := blockdev.MemoryFile(string(Boot))
	if err != nil {
		return nil, err
	}
	defer image.Close()
	size, err := copySparse(image, d.Bytes(Boot))
	if err == nil {
		err = prepare(image)
	}
	if err != nil {
		return nil, fmt.Errorf("copy partition %q of %s: %w", Boot, d.path, err)
	}
	loop, err := blockdev.Loop(image, 0, size, 512)
	if err != nil {
		return nil, err
	}
	defer loop.Close()
	handle, err := blockdev.Mount("ext4", []string{"ro", "noload", "errors=continue", "source=" + loop.Name()}, false)
	if err != nil {
		return nil, fmt.Errorf("mount a copy of partition %q of %s: %w", Boot, d.path, err)
	}
	return &Mount{name: Boot, device: loop.Name(), handle: handle}, nil
}

// copySparse leaves holes for zeros, which most of the partition is.
func copySparse(to *os.File, from *io.SectionReader) (size int64, err error) {
	var chunk, zeros [64 << 10]byte
	for at := int64(0); at < from.Size(); at += int64(len(chunk)) {
		n, err := from.ReadAt(chunk[:], at)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if chunk != zeros {
			if _, err := to.WriteAt(chunk[:n], at); err != nil {
				return 0, err
			}
		}
	}
	return from.Size(), to.Truncate(from.Size())
}

// FormatBoot formats the boot partition, and fills it with the files of a directory.
func (d *Disk) FormatBoot(ctx context.Context, files string) error {
	return d.Filesystem(Boot).format(ctx, "-d", files)
}
