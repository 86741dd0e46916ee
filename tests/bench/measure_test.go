package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// sample is one run.
type sample struct {
	// best is set in a summary of several runs.
	wall, best time.Duration
	// cpu is that of the contender's processes. machine is everybody's, with
	// the registry's, the kernel's writeback and any stranger's.
	cpu, machine time.Duration
	// peak is the resident memory of the largest process.
	peak             int64
	fetched, written int64
}

// timed runs a program, and then flushes the filesystem at dir unless that is "".
func (l *lab) timed(dir string, args ...string) (s sample) {
	// Started straight from here, a program would inherit our own peak of memory.
	report := filepath.Join(l.TempDir(), "time")
	busy, start := machineTime(l), time.Now()
	out := testenv.Run(l, "time", append([]string{"-o", report, "-f", "%U %S %M"}, args...)...)
	if dir != "" {
		l.flush(dir)
	}
	s.wall, s.machine = time.Since(start), machineTime(l)-busy

	text, err := os.ReadFile(report)
	check(l, err)
	var user, system float64
	_, err = fmt.Sscan(string(text), &user, &system, &s.peak)
	check(l, err)
	s.cpu, s.peak = time.Duration((user+system)*float64(time.Second)), s.peak<<10
	var result struct{ Bytes struct{ Fetched int64 } }
	if json.Unmarshal([]byte(out), &result) == nil {
		s.fetched = result.Bytes.Fetched
	}
	return s
}

func (l *lab) flush(dir string) {
	f, err := os.Open(dir)
	check(l, err)
	check(l, errors.Join(unix.Syncfs(int(f.Fd())), f.Close()))
}

// counter reads one of the numbers in a file of the kernel's.
func counter(l *lab, file string, index int) int64 {
	text, err := os.ReadFile(file)
	check(l, err)
	n, err := strconv.ParseInt(strings.Fields(string(text))[index], 10, 64)
	check(l, err)
	return n
}

func machineTime(l *lab) (busy time.Duration) {
	const user, nice, system, irq, softirq, tick = 1, 2, 3, 6, 7, 10 * time.Millisecond
	for _, index := range []int{user, nice, system, irq, softirq} {
		busy += time.Duration(counter(l, "/proc/stat", index)) * tick
	}
	return busy
}

// disk is a loop device that bypasses the page cache, which would hide the
// cost of writing and double its CPU time.
type disk struct {
	*lab
	device string
}

// allocated makes a file whose blocks the host need not find during a run.
func (l *lab) allocated(size int64) string {
	f, err := os.Create(filepath.Join(l.TempDir(), "disk.img"))
	check(l, err)
	check(l, errors.Join(unix.Fallocate(int(f.Fd()), 0, 0, size), f.Close()))
	return f.Name()
}

func (l *lab) attach(file string, options ...string) (d disk, detach func()) {
	device := strings.TrimSpace(testenv.Run(l, "losetup", append(options, "--find", "--show", "--direct-io=on", file)...))
	return disk{l, device}, func() { testenv.Run(l, "losetup", "--detach", device) }
}

func (l *lab) newDisk(size int64) disk {
	d, detach := l.attach(l.allocated(size))
	l.Cleanup(detach)
	return d
}

func (d disk) bytesWritten() int64 {
	const sectorsWritten = 6
	return 512 * counter(d.lab, "/sys/block/"+filepath.Base(d.device)+"/stat", sectorsWritten)
}

// onFresh formats the disk, and calls use with an empty directory on it.
func (d disk) onFresh(kind string, use func(dir string) sample) sample {
	options := "noatime"
	if kind == "ext4" {
		testenv.Run(d, "mkfs.ext4", "-qF", "-i", "8192", "-E", "nodiscard,lazy_journal_init", d.device)
		options += ",noinit_itable"
	} else {
		testenv.Run(d, "mkfs."+kind, "-qf", "--nodiscard", d.device)
	}
	at := d.TempDir()
	testenv.Run(d, "mount", "-o", options, d.device, at)
	defer testenv.Run(d, "umount", at)
	dir := filepath.Join(at, "tree")
	check(d, os.Mkdir(dir, 0o755))
	d.flush(dir)
	return use(dir)
}
