package fat_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/bootloader/internal/fat"
)

type files = map[string][]byte

type sectorWrite struct {
	at   int64
	data []byte
}

// disk has the writes that were made to it, in one list for each flush. Its base never changes.
type disk struct {
	base    []byte
	sectors map[int64][]byte
	flushes [][]sectorWrite
}

const sector = 512

func newDisk(base []byte, writes ...sectorWrite) *disk {
	d := &disk{base: base, sectors: map[int64][]byte{}, flushes: [][]sectorWrite{nil}}
	for _, w := range writes {
		d.sectors[w.at] = w.data
	}
	return d
}

func (d *disk) ReadAt(p []byte, at int64) (int, error) {
	if at+int64(len(p)) > int64(len(d.base)) {
		return 0, io.EOF
	}
	copy(p, d.base[at:])
	for offset := 0; offset < len(p); offset += sector {
		copy(p[offset:], d.sectors[at+int64(offset)])
	}
	return len(p), nil
}

func (d *disk) WriteAt(p []byte, at int64) (int, error) {
	for data := range slices.Chunk(bytes.Clone(p), sector) {
		last := &d.flushes[len(d.flushes)-1]
		d.sectors[at], *last = data, append(*last, sectorWrite{at, data})
		at += sector
	}
	return len(p), nil
}

func (d *disk) Sync() error {
	d.flushes = append(d.flushes, nil)
	return nil
}

func (d *disk) open(tb testing.TB) *fat.Volume {
	v, err := fat.Open(d, 0, int64(len(d.base)))
	testenv.Check(tb, err)
	return v
}

func (d *disk) save(t *testing.T) string {
	content, path := make([]byte, len(d.base)), t.TempDir()+"/esp"
	_, _ = d.ReadAt(content, 0)
	testenv.Check(t, os.WriteFile(path, content, 0o600))
	return path
}

// made is what mkfs.vfat and mtools make, with a vendor's file that is none of ours.
func made(tb testing.TB) []byte {
	testenv.Need(tb, "mkfs.vfat", "fsck.vfat", "mcopy")
	dir := tb.TempDir()
	testenv.Check(tb, os.MkdirAll(dir+"/EFI/Dell Diagnostics", 0o755))
	testenv.Check(tb, os.WriteFile(dir+"/EFI/Dell Diagnostics/a long name.log", []byte("theirs"), 0o644))
	testenv.Run(tb, "mkfs.vfat", "-F", "32", "-C", dir+"/esp", "34000")
	testenv.Run(tb, "mcopy", "-s", "-i", dir+"/esp", dir+"/EFI", "::")
	content, err := os.ReadFile(dir + "/esp")
	testenv.Check(tb, err)
	return content
}

var paths = []string{"BOOT/BOOTX64.EFI", "BOOT/grubx64.efi", "BOOT/MokManager.efi", "debian/grub.cfg", "debian/x86_64-efi/hashsum.mod", "BOOT/thirteen.char"}

func contents(v *fat.Volume) files {
	found := files{}
	for _, path := range append(slices.Clone(paths), "Dell Diagnostics/a long name.log") {
		if data, err := v.ReadFile("efi/" + path); err == nil {
			found[path] = data
		}
	}
	return found
}

func TestAPowerCutLeavesAllTheOldFilesOrAllTheNew(t *testing.T) {
	base, r := made(t), rand.New(rand.NewPCG(1, 2))
	var durable []sectorWrite
	for round := range 12 {
		d, change := newDisk(base, durable...), files{}
		before := contents(d.open(t))
		after := maps.Clone(before)
		for _, path := range paths {
			if choice := r.IntN(4); choice == 0 {
				change[path] = nil
				delete(after, path)
			} else if choice > 1 {
				change[path] = []byte(testimage.Noise(r.Uint64(), 1+r.IntN(200_000)))
				after[path] = change[path]
			}
		}
		testenv.Check(t, d.open(t).Replace("EFI", change))

		var cut []sectorWrite
		for i, writes := range d.flushes {
			for range 4 {
				torn := slices.Concat(durable, slices.DeleteFunc(slices.Clone(writes), func(sectorWrite) bool { return r.IntN(2) == 0 }))
				if got := contents(newDisk(base, torn...).open(t)); !maps.EqualFunc(got, before, bytes.Equal) && !maps.EqualFunc(got, after, bytes.Equal) {
					t.Fatalf("round %d: a cut before flush %d leaves a mixture", round, i+1)
				}
				if i == 0 {
					cut = torn
				}
			}
			durable = append(durable, writes...)
		}
		wantOthersToRead(t, d, after)
		// The next round then has to free the clusters that were left.
		if round%3 == 1 {
			durable = cut
		}
	}
}

func wantOthersToRead(t *testing.T, d *disk, want files) {
	t.Helper()
	image := d.save(t)
	testenv.Run(t, "fsck.vfat", "-n", image)
	for path, content := range want {
		out := t.TempDir() + "/out"
		testenv.Run(t, "mcopy", "-i", image, "::EFI/"+path, out)
		if got, _ := os.ReadFile(out); !bytes.Equal(got, content) {
			t.Fatalf("mtools reads another %s", path)
		}
	}
	if got := contents(d.open(t)); !maps.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("it has %q", slices.Sorted(maps.Keys(got)))
	}
}

func TestADirectoryOfManyClusters(t *testing.T) {
	d, many := newDisk(made(t)), files{}
	for i := range 150 {
		many[fmt.Sprintf("BOOT/a name that needs several entries %d", i)] = []byte{byte(i)}
	}
	testenv.Check(t, d.open(t).Replace("EFI", many))
	if got := testenv.Run(t, "mdir", "-b", "-i", d.save(t), "::EFI/BOOT"); bytes.Count([]byte(got), []byte("several entries")) != len(many) {
		t.Errorf("mtools lists %s", got)
	}
}

func TestWhatDoesNotFitChangesNothing(t *testing.T) {
	d := newDisk(made(t))
	testenv.Check(t, d.open(t).Replace("EFI", files{paths[0]: make([]byte, 20<<20)}))
	before := contents(d.open(t))
	if err := d.open(t).Replace("EFI", files{paths[1]: []byte("fits"), paths[0]: make([]byte, 20<<20)}); !errors.Is(err, fat.ErrFull) {
		t.Fatal(err)
	}
	wantOthersToRead(t, d, before)
}

// FuzzReplace damages the boot sector, the table or a directory. If Replace then succeeds, its file is there.
func FuzzReplace(f *testing.F) {
	base := made(f)
	places := []int{0, 32 * sector, bytes.Index(base, []byte("EFI        ")), bytes.Index(base, []byte(".          "))}
	f.Add(uint8(0), uint8(44), []byte{0})
	f.Add(uint8(1), uint8(8), []byte{2, 0, 0, 0})
	f.Add(uint8(2), uint8(26), []byte{2})
	f.Add(uint8(3), uint8(64), []byte{0xe5})
	f.Fuzz(func(t *testing.T, place, at uint8, damage []byte) {
		start := places[int(place)%len(places)] &^ (sector - 1)
		damaged := bytes.Clone(base[start:][:sector])
		copy(damaged[at:], damage)
		d := newDisk(base, sectorWrite{int64(start), damaged})
		if v, err := fat.Open(d, 0, int64(len(base))); err != nil || v.Replace("EFI", files{paths[0]: []byte("new")}) != nil {
			return
		}
		if got := contents(d.open(t))[paths[0]]; string(got) != "new" {
			t.Errorf("the file has %q", got)
		}
	})
}
