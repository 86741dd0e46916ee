package vm

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Partition is a number in the GPT of an installed disk.
type Partition int

// On the snapshot layout RootA is the pool, and there is no RootB.
const (
	ESP   Partition = 2
	Boot  Partition = 3
	RootA Partition = 4
	RootB Partition = 5
	Data  Partition = 6
)

// Extent gives the partition's place on the disk, in bytes.
func (p Partition) Extent(tb testing.TB, disk string) (offset, size int64) {
	tb.Helper()
	out := testenv.Run(tb, "partx", "--noheadings", "--output", "START,SECTORS", "--nr", fmt.Sprint(int(p)), disk)
	if _, err := fmt.Sscan(out, &offset, &size); err != nil {
		tb.Fatalf("%s has no partition %d", disk, p)
	}
	return offset * 512, size * 512
}

// Mounted mounts the partition for the duration of use, with no help from
// osupgrade. The mount is detached at once, so that a killed test leaves none.
func (p Partition) Mounted(tb testing.TB, disk string, use func(dir string) error) error {
	tb.Helper()
	offset, size := p.Extent(tb, disk)
	point := tb.TempDir()
	options := fmt.Sprintf("noatime,loop,offset=%d,sizelimit=%d", offset, size)
	if out, err := exec.Command("mount", "-o", options, disk, point).CombinedOutput(); err != nil {
		return fmt.Errorf("partition %d: %w: %s", p, err, out)
	}
	root, err := os.Open(point)
	testenv.Check(tb, errors.Join(err, unix.Unmount(point, unix.MNT_DETACH)))
	defer root.Close()
	return use(fmt.Sprintf("/proc/%d/fd/%d/.", os.Getpid(), root.Fd()))
}

// Overwrite damages the partition, from the given offset in it.
func (p Partition) Overwrite(tb testing.TB, disk string, at int64, data string) {
	tb.Helper()
	offset, _ := p.Extent(tb, disk)
	f, err := os.OpenFile(disk, os.O_WRONLY, 0)
	testenv.Check(tb, err)
	_, err = f.WriteAt([]byte(data), offset+at)
	testenv.Check(tb, err)
	testenv.Check(tb, f.Close())
}

// CopyDisk copies an image file, and keeps its holes.
func CopyDisk(tb testing.TB, to, from string) {
	tb.Helper()
	testenv.Run(tb, "cp", "--reflink=auto", "--sparse=auto", from, to)
}
