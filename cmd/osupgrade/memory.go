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

// keepHeapTight limits garbage to 5 MiB plus 6% of the live heap. By default Go lets the heap double.
func keepHeapTight() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		paceCollector()
	}
}

// paceCollector converts that limit to the percentage that Go takes, and repeats after each collection.
func paceCollector() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(6 + int(100*5<<20/max(live[0].Value.Uint64(), 5<<20)))
	// An object with a pointer gets an allocation of its own, so the next collection frees it and runs the cleanup.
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

// unwrittenMapping matches a read-only file mapping that has no anonymous pages. Such pages are changes by a
// loader or a debugger, which unmapping would lose.
var unwrittenMapping = regexp.MustCompile(`(?m)^([0-9a-f]+)-([0-9a-f]+) r-.p \S+ \S+ \d+ +/.*\n(?:[A-Z]\w+:.*\n)*?Anonymous: +0 kB$`)
