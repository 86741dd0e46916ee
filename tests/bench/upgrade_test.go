package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

const nodeDiskSize = 6 << 30

// installed gives a disk image that runs the image.
func (l *lab) installed(layout, image string, flags ...string) string {
	file := filepath.Join(l.TempDir(), "installed.img")
	testenv.Run(l, l.program, append([]string{"install", "--tls-verify=false", "--disk", file, "--size", fmt.Sprint(nodeDiskSize), "--layout", layout, image}, flags...)...)
	return file
}

// unrelated shares nothing with Debian.
func (l *lab) unrelated() string { return l.registry.Push(l, "os:0", testimage.OS("")) }

func (l *lab) upgradeArgs(disk, image string) []string {
	return []string{l.program, "upgrade", "--json", "--tls-verify=false", "--disk", disk, image}
}

// onCopy gives use a copy of a disk image, which is on the host's disk by then.
func (l *lab) onCopy(installed string, use func(file string) sample) sample {
	file := l.allocated(nodeDiskSize)
	defer func() { check(l, os.Remove(file)) }()
	testenv.Run(l, "qemu-img", "convert", "-n", "--target-is-zero", "-f", "raw", "-O", "raw", installed, file)
	l.flush(file)
	return use(file)
}

// upgrade leaves the flushing to the command, which promises it.
func (l *lab) upgrade(name, installed, image string) contender {
	return contender{name, func() sample {
		return l.onCopy(installed, func(file string) sample { return l.timed("", l.upgradeArgs(file, image)...) })
	}}
}

// counted is upgrade on a device, which counts all that reaches the disk.
func (l *lab) counted(name, installed, image string) contender {
	return contender{name, func() sample {
		return l.onCopy(installed, func(file string) sample {
			d, detach := l.attach(file)
			defer detach()
			before := d.bytesWritten()
			s := l.timed("", l.upgradeArgs(d.device, image)...)
			s.written = d.bytesWritten() - before
			return s
		})
	}}
}

func BenchmarkUpgrade(b *testing.B) {
	l := newLab(b)
	old, image, d := l.unrelated(), l.push("1", l.sliced(16, asGzip)...), l.newDisk(diskSize)
	results := l.race("A whole upgrade --disk, 16 gzip layers, nothing reused", *rounds,
		d.osupgrade("extract, on ext4", image),
		l.upgrade("upgrade, A/B", l.installed("ab", old), image),
		l.upgrade("upgrade, snapshots", l.installed("snapshot", old), image),
		d.crane("btrfs", image),
		d.script("btrfs", "(tar alone, from a plain file)", `tar -xpf "$1" --numeric-owner -C "$2"`, l.debian()))
	atMost("times as long as extract, on A/B", ratio(results[1].wall, results[0].wall), 1.15)
	atMost("peak MiB", mib(max(results[1].peak, results[2].peak)), 192)
	fmt.Printf("The last two are on btrfs. There an upgrade takes %.2f times as long as crane and tar, and %.2f times as long as tar alone.\n",
		ratio(results[2].wall, results[3].wall), ratio(results[2].wall, results[4].wall))
}

func BenchmarkReuse(b *testing.B) {
	l := newLab(b)
	base, chunked := l.sliced(16, asGzip), l.rebuilt("libssl3")
	first, onTop, rebuilt := l.push("1", base...), l.push("2", append(base, l.made(5, 5, 1<<20))...), l.push("3", chunked)
	snapshots, slots := l.installed("snapshot", first), l.installed("ab", first)
	contenders := []contender{
		l.counted("snapshots: a full pull", l.installed("snapshot", l.unrelated()), onTop),
		l.counted("snapshots: 5 MiB on top", snapshots, onTop),
		l.counted("snapshots: one package, zstd:chunked", snapshots, rebuilt),
		l.counted("A/B: 5 MiB on top", slots, onTop),
		l.counted("A/B: one package, zstd:chunked", slots, rebuilt),
	}
	results := l.race("Upgrades that cost what changed", *rounds, contenders...)
	for i, r := range results {
		fmt.Printf("%-38s fetched %6.1f MiB, wrote %6.1f MiB\n", contenders[i].name, mib(r.fetched), mib(r.written))
	}
	fmt.Println("On A/B a loop device counts the discard of the slot as written.")
	atMost("5 MiB on top: MiB fetched", mib(max(results[1].fetched, results[3].fetched)), 6)
	atMost("5 MiB on top: MiB written", mib(results[1].written), 30)
	atMost("5 MiB on top: share of a full pull's time", ratio(results[1].wall, results[0].wall), 0.2)
	atMost("one package: share of the blob fetched", float64(max(results[2].fetched, results[4].fetched))/float64(chunked.Length), 0.1)
	atMost("one package: share of the tree written", float64(results[2].written)/float64(l.rootSize()), 0.1)
}
