package main

import (
	"os"
	"runtime/debug"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// keepHeapTight lets garbage grow to 5 MiB and 6% of what is in use, where by default it would double
// the heap. The caller keeps the ballast alive. That is never touched, and so takes no memory, but it
// counts as in use, so that a small heap is not collected after every megabyte.
func keepHeapTight() (ballast []byte) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	debug.SetGCPercent(6)
	return make([]byte, 80<<20)
}

// releaseStartupCode unmaps the code that has run so far, most of which set up libraries
// that this command will not call. What is needed again comes back from the page cache.
func releaseStartupCode() {
	self, err := procfs.Self()
	if err != nil {
		return
	}
	mappings, _ := self.ProcMaps() // this only saves memory
	for _, m := range mappings {
		if m.Perms.Execute && !m.Perms.Write && m.Inode != 0 {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, unix.MADV_DONTNEED)
		}
	}
}
