package bench

import (
	"fmt"
	"testing"
)

// These runs are long, and their point is the shape rather than the decimals.
const scaleRounds = 1

func BenchmarkMemory(b *testing.B) {
	l := newLab(b)
	one, many, d := l.push("1", l.sliced(1, asGzip)...), l.push("16", l.sliced(16, asZstd)...), l.newDisk(diskSize)
	results := l.race("Memory on the Debian root", scaleRounds,
		d.osupgrade("16 zstd layers, --workers 16", many, "--workers", "16"),
		d.osupgrade("16 zstd layers, --low-memory", many, "--workers", "16", "--low-memory"),
		d.osupgrade("1 gzip layer, --low-memory", one, "--low-memory"))
	atMost("peak MiB with 16 workers", mib(results[0].peak), 192)
	atMost("peak MiB with --low-memory", mib(max(results[1].peak, results[2].peak)), 96)
}

func BenchmarkFiveGigabytes(b *testing.B) {
	l := newLab(b)
	layers, d := l.copies(10), l.newDisk(7<<30)
	large := l.push("10", layers...)
	results := l.race(fmt.Sprintf("Copies of the Debian root, up to %.1f GB", float64(10*l.rootSize())/1e9), scaleRounds,
		d.osupgrade("3 copies", l.push("3", layers[:3]...)),
		d.osupgrade("10 copies", large),
		d.osupgrade("10 copies, --low-memory", large, "--low-memory"))
	printGrowth(10.0/3, results[0], results[1])
	atMost("peak MiB", mib(results[1].peak), 192)
	atMost("peak MiB with --low-memory", mib(results[2].peak), 96)
}

func BenchmarkManyFiles(b *testing.B) {
	l := newLab(b)
	const size = 200
	d := l.newDisk(6 << 30)
	results := l.race("Files of 200 bytes, in one gzip layer", scaleRounds,
		d.osupgrade("125,000, by 500 to a directory", l.push("a", l.made(125_000, 500, size))),
		d.osupgrade("500,000, by 500 to a directory", l.push("b", l.made(500_000, 500, size))),
		d.osupgrade("50,000 in one directory", l.push("c", l.made(50_000, 50_000, size))),
		d.osupgrade("200,000 in one directory", l.push("d", l.made(200_000, 200_000, size))))
	printGrowth(4, results[0], results[1])
	printGrowth(4, results[2], results[3])
	atMost("peak MiB for 500,000 files", mib(results[1].peak), 192)
}

func printGrowth(factor float64, small, large sample) {
	fmt.Printf("%.1f times the work took %.1f times as long, %.1f times the CPU, and %.1f times the memory\n",
		factor, ratio(large.wall, small.wall), ratio(large.cpu, small.cpu), float64(large.peak)/float64(small.peak))
}
