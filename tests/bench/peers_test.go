package bench

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/unpack/inflate"
)

const diskSize = 2 << 30

func BenchmarkGzip1(b *testing.B) {
	ours, crane, _ := comparePeers(b, "1 gzip layer", 1, asGzip)
	atLeast("times crane's speed", ratio(crane.wall, ours.wall), 2)
}

func BenchmarkGzip16(b *testing.B) {
	ours, crane, containerd := comparePeers(b, "16 gzip layers", 16, asGzip)
	atLeast("times crane's speed", ratio(crane.wall, ours.wall), 2.2)
	atLeast("times containerd's speed", ratio(containerd.wall, ours.wall), 2.2)
}

func BenchmarkZstd16(b *testing.B) {
	ours, crane, _ := comparePeers(b, "16 zstd layers", 16, asZstd)
	atLeast("times the speed of crane's best round", ratio(crane.best, ours.wall), 1.8)
}

func comparePeers(b *testing.B, title string, count int64, f format) (ours, crane, containerd sample) {
	l := newLab(b)
	layers := l.sliced(count, f)
	image, d := l.push("1", layers...), l.newDisk(diskSize)
	contenders := []contender{d.osupgrade("osupgrade", image), d.crane("ext4", image), d.containerd(image)}
	// umoci 0.4 refuses zstd.
	if f == asGzip {
		contenders = append(contenders, d.umoci(image))
	}
	// This is also the first write to the disk's blocks, which is slower than later ones.
	d.checkTree(image)
	tar := d.script("ext4", "(tar alone, from a plain file)", `tar -xpf "$1" --numeric-owner -C "$2"`, l.debian())
	results := l.race(fmt.Sprintf("%s: %.0f MB, %.0f MB unpacked", title, float64(sizeOf(layers))/1e6, float64(l.rootSize())/1e6),
		*rounds, append(contenders, tar)...)
	l.printFloor(layers, results[len(contenders)].machine)
	atMost("peak MiB", mib(results[0].peak), 192)
	l.addToChart(title, contenders, results)
	return results[0], results[1], results[2]
}

// checkTree makes sure that what is timed is the whole work.
func (d disk) checkTree(image string) {
	d.onFresh("ext4", func(dir string) sample {
		s := d.timed(dir, d.extractArgs(image, dir)...)
		testenv.Run(d, "tar", "--compare", "--numeric-owner", "-f", d.debian(), "-C", dir)
		return s
	})
}

// printFloor adds up the work that no arrangement of the pipeline can avoid.
func (l *lab) printFloor(layers []*layer, writing time.Duration) {
	var digests, diffIDs, decompressing, index time.Duration
	for _, layer := range layers {
		blob, err := os.ReadFile(layer.path)
		check(l, err)
		var tar bytes.Buffer
		_, err = tar.ReadFrom(l.decompress(layer.Format, blob))
		check(l, err)
		digests += l.cpuOf(func() { sha256.Sum256(blob) })
		decompressing += l.cpuOf(func() { l.drain(l.decompress(layer.Format, blob)) })
		diffIDs += l.cpuOf(func() { sha256.Sum256(tar.Bytes()) })
		index += l.cpuOf(func() { blake3.Sum256(tar.Bytes()) })
	}
	total := digests + diffIDs + decompressing + index + writing
	fmt.Printf("CPU floor: digests %.2f + decompressing %.2f + diff ids %.2f + index %.2f + tar alone %.2f = %.2f s, or %.2f s on each core\n",
		digests.Seconds(), decompressing.Seconds(), diffIDs.Seconds(), index.Seconds(), writing.Seconds(),
		total.Seconds(), total.Seconds()/float64(runtime.NumCPU()))
}

func (l *lab) decompress(f format, blob []byte) io.Reader {
	if f == asGzip {
		return inflate.NewReader(bytes.NewReader(blob))
	}
	z, err := zstd.NewReader(bytes.NewReader(blob), zstd.WithDecoderConcurrency(1))
	check(l, err)
	return z
}

func (l *lab) drain(r io.Reader) {
	_, err := io.Copy(io.Discard, r)
	check(l, err)
}

// cpuOf counts one thread's time, and so nothing that runs beside it.
func (l *lab) cpuOf(work func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	check(l, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before))
	work()
	check(l, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after))
	return time.Duration(after.Nano() - before.Nano())
}
