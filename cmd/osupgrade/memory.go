package main

import (
	"os"
	"runtime/debug"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// headroom is never touched, and so takes no memory. It counts as part of the heap, so that
// a small heap is not collected after every megabyte.
var headroom []byte

// keepHeapTight lets garbage grow to 5 MiB and 6% of what is in use. By default it would double the heap.
func keepHeapTight() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		headroom = make([]byte, 80<<20)
		debug.SetGCPercent(6)
	}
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
