package blockdev

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// MemoryFile is an empty file that lives in memory, under no path.
func MemoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// PathForChild returns a path by which a child process can reach an open file or directory.
func PathForChild(f *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()) }
