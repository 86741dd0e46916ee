package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// BenchmarkNeighbour times a log writer that shares a disk with the
// extraction. It has a filesystem of its own there, as etcd has on a node.
func BenchmarkNeighbour(b *testing.B) {
	l := newLab(b)
	image, file := l.push("1", l.sliced(16, asGzip)...), l.allocated(2*diskSize)
	slot, detachSlot := l.attach(file, "--sizelimit", fmt.Sprint(diskSize))
	defer detachSlot()
	data, detachData := l.attach(file, "--offset", fmt.Sprint(diskSize))
	defer detachData()
	contenders := []contender{
		slot.script("ext4", "nothing", "sleep 3", ""),
		slot.crane("ext4", image),
		slot.osupgrade("osupgrade, at full speed", image),
		// These are the priorities of osupgrade.service, but for its cgroup's weights.
		slot.on("ext4", "osupgrade, as the agent", func(dir string) sample {
			return l.timed(dir, append([]string{"nice", "-n10", "ionice", "-c2", "-n7"}, l.extractArgs(image, dir, "--gentle")...)...)
		}),
	}
	logs := make([]logWriter, len(contenders))
	for i, c := range contenders {
		contenders[i] = data.on("ext4", c.name, func(dir string) sample {
			ctx, stop := context.WithCancel(l.Context())
			failure := make(chan error)
			go func() { failure <- logs[i].run(ctx, filepath.Join(dir, "log")) }()
			defer func() { stop(); check(l, <-failure) }()
			return c.run()
		})
	}
	l.race("Beside a writer that flushes as etcd does", *rounds, contenders...)
	for i, log := range logs {
		slices.Sort(log.waits)
		at := func(percent int) float64 { return 1000 * log.waits[(len(log.waits)-1)*percent/100].Seconds() }
		fmt.Printf("beside %-26s fdatasync ms: median %5.1f, 99th percentile %5.1f, longest %6.1f; at most %3d MiB dirty\n",
			contenders[i].name+":", at(50), at(99), at(100), log.dirty>>20)
	}
}

// logWriter appends entries of etcd's usual size to a file that is allocated
// ahead, and flushes each.
type logWriter struct {
	waits []time.Duration
	// dirty is the most that the machine had waiting to be written.
	dirty int64
}

func (w *logWriter) run(ctx context.Context, path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	err = unix.Fallocate(int(f.Fd()), 0, 0, 64<<20)
	for entry := make([]byte, 2300); err == nil && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		start := time.Now()
		_, err = f.Write(entry)
		err = errors.Join(err, unix.Fdatasync(int(f.Fd())))
		w.waits, w.dirty = append(w.waits, time.Since(start)), max(w.dirty, dirtyBytes())
	}
	return errors.Join(err, f.Close())
}

func dirtyBytes() (total int64) {
	text, _ := os.ReadFile("/proc/meminfo")
	for line := range strings.Lines(string(text)) {
		var name string
		var kib int64
		if _, err := fmt.Sscan(line, &name, &kib); err == nil && (name == "Dirty:" || name == "Writeback:") {
			total += kib << 10
		}
	}
	return total
}
