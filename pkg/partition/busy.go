package partition

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
)

// awaitUnused allows a moment for udev, or the remains of a killed run, to let go.
func (d *Disk) awaitUnused() error {
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		reason := d.busyReason()
		if reason == "" {
			return nil
		}
		if time.Since(start) > 2*time.Second {
			return fault.Failed.Errorf("disk-in-use", "%s is in use: %s", d.path, reason)
		}
	}
}

func (d *Disk) busyReason() string {
	if d.sysfs != "" {
		// The kernel refuses this while the disk or any partition is claimed.
		if f, err := os.OpenFile(d.path, os.O_RDONLY|os.O_EXCL, 0); err == nil {
			defer f.Close()
		} else if errors.Is(err, unix.EBUSY) {
			return "it is mounted, or part of a RAID or encrypted volume; release it, or leave out --disk if it is the running system"
		}
	}
	// QEMU marks the images of a running guest with locks on these bytes.
	span := unix.Flock_t{Type: unix.F_WRLCK, Start: 100, Len: 200}
	if unix.FcntlFlock(d.file.Fd(), unix.F_OFD_GETLK, &span) == nil && span.Type != unix.F_UNLCK {
		return "a virtual machine has it open; shut that down first"
	}
	self, err := d.file.Stat()
	if err != nil {
		return err.Error()
	}
	loops, _ := filepath.Glob("/sys/block/loop*")
	for _, dir := range loops {
		backing, err := os.Stat(readSysfs(dir, "loop/backing_file"))
		// Our own readers use devices that are read-only and detach themselves.
		reader := readSysfs(dir, "ro") == "1" && readSysfs(dir, "loop/autoclear") == "1"
		if err == nil && os.SameFile(self, backing) && !reader {
			return "it is attached to /dev/" + filepath.Base(dir) + "; unmount and detach that first"
		}
	}
	return ""
}
