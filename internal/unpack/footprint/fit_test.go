package footprint_test

import (
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sort"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

var (
	seeds   = flag.Uint64("seeds", 2, "the number of random trees for each filesystem")
	largest = flag.Int64("largest", 64, "the most that a slot or pool exceeds the least size by, in MiB")
)

const mib = 1 << 20

// format makes a real slot or pool of the size, and mounts it.
func format(t *testing.T, name partition.Name, size int64) string {
	testenv.NeedRoot(t)
	testenv.Need(t, "mke2fs", "mkfs.btrfs")
	path := filepath.Join(t.TempDir(), "disk.img")
	testenv.Check(t, os.WriteFile(path, nil, 0o600))
	testenv.Check(t, os.Truncate(path, 2*size+512*mib))
	disk, err := partition.Open(path, partition.Offline)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, disk.Close()) })
	plan := partition.Plan{SlotSize: size}
	if name == partition.Pool {
		plan = partition.Plan{Pool: true, SlotSize: size / 2}
	}
	testenv.Check(t, disk.Create(plan))
	testenv.Check(t, disk.Format(t.Context(), name))
	mount, err := disk.Mount(name, true)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, mount.Close()) })
	return mount.Path()
}

func free(t *testing.T, dir string) footprint.Usage {
	var st unix.Statfs_t
	testenv.Check(t, unix.Statfs(dir, &st))
	return footprint.Usage{Bytes: int64(st.Bavail) * st.Bsize, Inodes: int64(st.Ffree)}
}

func TestEmptySlotIsWhatMke2fsLeaves(t *testing.T) {
	// 129 to 133 MiB end in a short group, which may be left out.
	for _, size := range []int64{16, 100, 128, 129, 131, 133, 513, 1000, 4096, 8195, 32768} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			got, want := footprint.EmptySlot(size*mib), free(t, format(t, partition.RootA, size*mib))
			if !got.Within(want) || !want.Within(got.Plus(footprint.Usage{Bytes: size * mib / 200, Inodes: want.Inodes / 200})) {
				t.Errorf("the estimate is %#v, and the filesystem has %#v", got, want)
			}
		})
	}
}

// randomImage has the kinds of entry that cost room, and a layer that hides some.
func randomImage(r *rand.Rand, entries int) testimage.Image {
	var lower, upper testimage.Layer
	dirs, nameLength := 1+r.IntN(entries/4), 1+r.IntN(200)
	for n := range entries {
		f := testimage.File{Path: fmt.Sprintf("usr/%d/%s%d", r.IntN(dirs), strings.Repeat("n", r.IntN(nameLength)), n)}
		switch r.IntN(20) {
		case 0:
			f.Link = strings.Repeat("l", 1+r.IntN(120))
		case 1:
			f.Data, f.Hole = "data", int64(r.IntN(mib))
		case 2:
			f.Xattrs = map[string]string{"user.note": testimage.Noise(r.Uint64(), 1+r.IntN(200))}
		case 3:
			upper = append(upper, testimage.File{Path: f.Path + "-too", Hardlink: f.Path})
		case 4:
			f.Path, f.Data = fmt.Sprintf("hidden/%d/file", n), strings.Repeat("h", 20000)
		default:
			f.Data = strings.Repeat("x", r.IntN(1<<r.IntN(16)))
		}
		lower = append(lower, f)
	}
	return testimage.OS("1").With(lower...).With(append(upper, testimage.File{Path: ".wh.hidden"})...)
}

func open(t *testing.T, i testimage.Image) *image.Image {
	img, err := image.Open(t.Context(), i.Layout(t), image.Options{})
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, img.Close()) })
	return img
}

// fillToTheLimit writes the largest image that fit accepts, and gives what stays free.
func fillToTheLimit(t *testing.T, root string, base testimage.Image, size int64, fit func(footprint.Files) error) int64 {
	var files footprint.Files
	testenv.Check(t, open(t, base).Scan(t.Context(), image.ExtractOptions{}, func(_ *image.System, tree fs.FS) error {
		files = tree.(*unpack.Scanned).Files(".index")
		return nil
	}))
	testenv.Check(t, fit(files))
	filler := sort.Search(int(size), func(n int) bool {
		return fit(append(files, footprint.File{Path: "filler", Type: fileindex.File, Size: int64(n + 1)})) != nil
	})
	full := base.With(testimage.File{Path: "filler", Data: strings.Repeat("f", filler)})
	_, err := open(t, full).Extract(t.Context(), root, image.ExtractOptions{Index: root + "/.index", Skip: []string{".index"}})
	testenv.Check(t, err)
	testenv.Check(t, record.SyncFS(root))
	left := free(t, root).Bytes
	t.Logf("of %d MiB with %d names, %d KiB (%.2f%%) stay free", size/mib, len(files), left>>10, float64(100*left)/float64(size))
	return left
}

func TestWhatIsAcceptedFits(t *testing.T) {
	for seed := range *seeds {
		r := rand.New(rand.NewPCG(seed, 0))
		t.Run(fmt.Sprint("slot ", seed), func(t *testing.T) {
			size := (16 + r.Int64N(*largest)) * mib
			base := randomImage(r, 100+r.IntN(int(size>>14)))
			left := fillToTheLimit(t, format(t, partition.RootA, size), base, size, func(f footprint.Files) error { return footprint.FitSlot(size, f) })
			if left > mib+size/50 {
				t.Errorf("%d bytes were refused for nothing", left)
			}
		})
		t.Run(fmt.Sprint("pool ", seed), func(t *testing.T) {
			size := (160 + r.Int64N(*largest)) / 2 * 2 * mib
			base := randomImage(r, 100+r.IntN(int(size>>16)))
			left := fillToTheLimit(t, format(t, partition.Pool, size), base, size, func(f footprint.Files) error { return footprint.FitPool(size, f) })
			if left > size/5 {
				t.Errorf("%d bytes were refused for nothing", left)
			}
		})
	}
}

func TestPoolCountsSharedContentOnce(t *testing.T) {
	tree := footprint.Files{{Path: "big", Type: fileindex.File, Size: 600 * mib, Sum: fileindex.SumOf([]byte("big"))}}
	testenv.Check(t, footprint.FitPool(1024*mib, tree, tree, tree))
	if footprint.FitPool(1024*mib, tree, tree.Unshared()) == nil {
		t.Error("two copies of 600 MiB fit into 1 GiB")
	}
}
