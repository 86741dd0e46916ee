package main

import (
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"

	"golang.org/x/sys/unix"
)

// keepHeapTight lets garbage grow to 5 MiB and 6% of what is in use, where by default it would double the heap.
func keepHeapTight() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		paceCollector()
	}
}

// paceCollector runs again after each collection, since Go takes only a percentage.
func paceCollector() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(6 + int(100*5<<20/max(live[0].Value.Uint64(), 5<<20)))
	// An object with a pointer shares its allocation with no other, and so goes at the next collection.
	runtime.AddCleanup(new(*int), func(struct{}) { paceCollector() }, struct{}{})
}

// releaseStartupPages unmaps the code and the constants that were used so far, mostly to set up
// libraries that this command will not call. What is needed again comes back from the page cache.
func releaseStartupPages() {
	smaps, _ := os.ReadFile("/proc/self/smaps") // this only saves memory
	for _, m := range unwrittenMapping.FindAllStringSubmatch(string(smaps), -1) {
		start, _ := strconv.ParseUint(m[1], 16, 64)
		end, _ := strconv.ParseUint(m[2], 16, 64)
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(start), uintptr(end-start), unix.MADV_DONTNEED)
	}
}

// unwrittenMapping matches a read-only mapping of a file. One with anonymous pages was
// written to, by a loader or a debugger, and would lose that.
var unwrittenMapping = regexp.MustCompile(`(?m)^([0-9a-f]+)-([0-9a-f]+) r-.p \S+ \S+ \d+ +/.*\n(?:[A-Z]\w+:.*\n)*?Anonymous: +0 kB$`)
