package bootloader

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// linkOrFill makes a hard link, or a full copy of a file that has holes.
// GRUB 2.06 cannot read across a hole on btrfs.
func linkOrFill(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	var firstHole int64
	if info.Size() > 0 {
		if firstHole, err = in.Seek(0, unix.SEEK_HOLE); err != nil {
			return err
		}
	}
	if firstHole == info.Size() {
		return os.Link(from, to)
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	// Given the file itself, io.Copy would have btrfs clone it, with its holes.
	_, err = io.Copy(out, io.NewSectionReader(in, 0, info.Size()))
	return errors.Join(err, out.Close())
}
