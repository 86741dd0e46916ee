package unpack

import (
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
)

// budget sets the size of the pipeline. Memory use depends only on it, and not on the size of
// any file or layer.
type budget struct {
	// parallelLayers is the number of layers that stream at once.
	parallelLayers int
	writers        int
	// readers hash local files, and mostly wait for the disk.
	readers int
	// depth is the number of blocks queued between two steps of one layer's pipeline.
	depth int
	// windows is the memory for zstd's windows.
	windows int64
	// flushEvery is the number of bytes written between two flushes.
	flushEvery int64
}

const (
	maxParallelLayers = 8
	maxWriters        = 16
	// smallCgroup is the memory limit under which LowMemory is implied.
	smallCgroup = 384 << 20
)

func budgetFor(o Options) budget {
	workers := o.Workers
	if workers <= 0 {
		// GOMAXPROCS already takes the cgroup's CPU quota into account.
		workers = runtime.GOMAXPROCS(0)
	}
	b := budget{
		parallelLayers: min(workers, maxParallelLayers), writers: min(workers, maxWriters), readers: 4 * min(workers, 8),
		windows: 6 * usualWindow, flushEvery: 64 << 20,
	}
	b.depth = max(4, 16/b.parallelLayers)
	if o.LowMemory || cgroupMemory("/sys/fs/cgroup", "/proc/self/cgroup") < smallCgroup {
		b.parallelLayers, b.writers, b.readers = min(b.parallelLayers, 2), min(b.writers, 2), 4
		b.depth, b.windows, b.flushEvery = 2, usualWindow, 16<<20
	}
	if o.Gentle {
		b.flushEvery = 4 << 20
	}
	return b
}

// cgroupMemory gives the tightest memory limit on this process.
func cgroupMemory(mount, membership string) int64 {
	limit := int64(1<<63 - 1)
	groups, _ := os.ReadFile(membership)
	_, group, _ := strings.Cut(string(groups), "0::")
	group, _, _ = strings.Cut(group, "\n")
	for group = path.Clean("/" + group); ; group = path.Dir(group) {
		for _, name := range []string{"memory.max", "memory.high"} {
			value, _ := os.ReadFile(path.Join(mount, group, name))
			if n, err := strconv.ParseInt(strings.TrimSpace(string(value)), 10, 64); err == nil {
				limit = min(limit, n)
			}
		}
		if group == "/" {
			return limit
		}
	}
}
