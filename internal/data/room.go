package data

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/live"
)

// Room returns an error unless a first boot would find space for its /etc.
func (d Dir) Room() error {
	const needBytes, needInodes = 32 << 20, 4096
	var st unix.Statfs_t
	if err := unix.Statfs(string(d), &st); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	// Offline, it may well be mounted only to be looked at.
	if d == live.Data && st.Flags&unix.ST_RDONLY != 0 {
		return errors.New("the data partition has turned read-only after an error: reboot to have it checked")
	}
	if free := int64(st.Bavail) * st.Bsize; free < needBytes || st.Ffree < needInodes {
		return fmt.Errorf("the data partition is full: it has %d MiB and %d inodes free, and a new /etc needs %d and %d; make room under /var",
			free>>20, st.Ffree, needBytes>>20, needInodes)
	}
	return nil
}
