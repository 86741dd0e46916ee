package unpack

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

func wantServed(t *testing.T, l Layer, times int64) {
	t.Helper()
	if got := served(l); got != times*l.Size {
		t.Errorf("a layer of %d bytes served %d, want it %d times", l.Size, got, times)
	}
}

// damage flips a byte, and keeps the size and the time.
func damage(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	data, err := os.ReadFile(path)
	check(t, err)
	data[len(data)/2] ^= 1
	check(t, os.WriteFile(path, data, 0))
	check(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
}

func TestAHeldLayerIsNotFetched(t *testing.T) {
	big := noise(1, 300_000)
	base := layer(t, file("big", big), file("hidden", "back again"), file("empty", ""))
	first, _ := extract(t, Options{}, base, layer(t, file(".wh.hidden", "")))
	served(base)

	top := layer(t, file("hidden", "replaced"), hardlink("twin", "big"))
	if got := Missing([]Layer{base, top}, []Local{first}); !slices.Equal(got, []int{1}) {
		t.Errorf("missing %v", got)
	}
	second, result := extract(t, Options{Local: []Local{{"/gone", "/gone"}, first}}, base, top)
	wantSame(t, files{"big": big, "twin": big, "hidden": "replaced", "empty": ""}, contents(t, second.Root))
	wantServed(t, base, 0)
	if result.Reused != int64(len(big)) {
		t.Errorf("%+v", result)
	}

	// The listing has been handed on, but no tree has the hidden file.
	local := []Local{second}
	if none, again := Missing([]Layer{base, top}, local), Missing([]Layer{base}, local); len(none) > 0 || !slices.Equal(again, []int{0}) {
		t.Errorf("missing %v and %v", none, again)
	}
	third, _ := extract(t, Options{Local: local}, base)
	wantSame(t, files{"big": big, "hidden": "back again", "empty": ""}, contents(t, third.Root))
	wantServed(t, base, 1)
}

func TestDamageCostsADownload(t *testing.T) {
	image := []Layer{layer(t, file("d/a", "first"), file("d/big", noise(1, 300_000))), layer(t, file("b", "second"))}
	listing := func(l Local) string {
		return filepath.Join(l.Index, "layers", "sha256-"+image[0].DiffID.Encoded()+".gz")
	}
	replace := func(path string, with func(string) error) { check(t, errors.Join(os.RemoveAll(path), with(path))) }
	for name, harm := range map[string]func(Local){
		"a small file": func(l Local) { damage(t, l.Root+"/d/a") },
		"a large file": func(l Local) { damage(t, l.Root+"/d/big") },
		"a cut file":   func(l Local) { check(t, os.Truncate(l.Root+"/d/big", 5)) },
		"a pipe":       func(l Local) { replace(l.Root+"/d/a", func(p string) error { return unix.Mkfifo(p, 0o600) }) },
		"a link that leads out": func(l Local) {
			outside := filepath.Join(t.TempDir(), "d")
			check(t, errors.Join(os.Rename(l.Root+"/d", outside), os.Symlink(outside, l.Root+"/d")))
		},
		"the listing": func(l Local) { damage(t, listing(l)) },
		"another layer's listing": func(l Local) {
			check(t, os.Link(filepath.Join(l.Index, "files.gz"), listing(l)+".x"))
			check(t, os.Rename(listing(l)+".x", listing(l)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			local, _ := extract(t, Options{}, image...)
			want := describe(t, local.Root, true)
			harm(local)
			served(image...)
			got, _ := extract(t, Options{Local: []Local{local}}, image...)
			wantSame(t, want, describe(t, got.Root, true))
			wantServed(t, image[0], 1)
			wantServed(t, image[1], 0)
		})
	}
}

// pool is a btrfs filesystem.
type pool struct {
	t     *testing.T
	dir   string
	count int
}

func newPool(t *testing.T) *pool { return &pool{t: t, dir: mounted(t, "btrfs", 1<<30)} }

// subvolume is a snapshot of parent, or empty if that is "".
func (p *pool) subvolume(parent string) string {
	p.count++
	path := filepath.Join(p.dir, fmt.Sprint(p.count))
	if parent == "" {
		testenv.Run(p.t, "btrfs", "subvolume", "create", path)
	} else {
		testenv.Run(p.t, "btrfs", "subvolume", "snapshot", parent, path)
	}
	return path
}

func (p *pool) used() int64 {
	dir, err := os.Open(p.dir)
	check(p.t, err)
	defer dir.Close()
	var st unix.Statfs_t
	check(p.t, errors.Join(unix.Syncfs(int(dir.Fd())), unix.Statfs(p.dir, &st)))
	return int64(st.Blocks-st.Bfree) * st.Bsize
}

func TestARebuiltLayerSharesExtents(t *testing.T) {
	p := newPool(t)
	const large = 2 << 20
	edited := noise(3, large)
	old := []item{file("same", noise(1, large)), file("other", noise(2, large)), file("edited", edited), file("moved", noise(4, large))}
	for i := range uint64(40) {
		old = append(old, file(fmt.Sprint("small/", i), noise(i, 100_000)))
	}
	// Size and time are those of the old file, so only content tells.
	rebuilt := slices.Clone(old)
	rebuilt[2] = file("edited", edited[:large/2]+"x"+edited[large/2+1:])
	rebuilt[3].Name, rebuilt[4] = "elsewhere", file("small/0", noise(99, 100_000))
	parent, _ := extractIn(t, p.subvolume(""), Options{}, layer(t, old...))
	want, _ := extract(t, Options{}, layer(t, rebuilt...))

	for _, from := range []string{"", parent.Root} {
		before := p.used()
		got, _ := extractIn(t, p.subvolume(from), Options{Local: []Local{parent}, Clone: true, Reconcile: from != ""}, layer(t, rebuilt...))
		wantSame(t, describe(t, want.Root, true), describe(t, got.Root, true))
		if grew := p.used() - before; grew > 1<<20 {
			t.Errorf("from %q, a tree of 12 MiB with two small changes took %d bytes", from, grew)
		}
	}
}

func TestASnapshotKeepsWhatIsRight(t *testing.T) {
	p := newPool(t)
	base := layer(t, file("kept", "k"), hardlink("twin", "kept"), file("rotten", "r"), file("loose", "l").mode(0o600))
	parent, _ := extractIn(t, p.subvolume(""), Options{}, base)
	want := describe(t, parent.Root, true)
	root := p.subvolume(parent.Root)
	damage(t, root+"/rotten")
	check(t, errors.Join(os.Chmod(root+"/loose", 0o666), unix.Setxattr(root+"/loose", "user.x", nil, 0), os.MkdirAll(root+"/own/x", 0o755)))
	served(base)
	_, result := extractIn(t, root, Options{Local: []Local{parent}, Clone: true, Reconcile: true, Skip: []string{"own"}}, base)
	wantSame(t, want, describe(t, root, true))
	wantServed(t, base, 0)
	if was, is := stat(t, parent.Root, "kept"), stat(t, root, "kept"); was.Ino != is.Ino || was.Ctim != is.Ctim || result.Written != 0 {
		t.Errorf("an unchanged file was touched: %+v", result)
	}
}

// history makes one release after another from a stock of layers.
type history struct {
	generator
	t     *testing.T
	stock [][]item
	built []Layer
	// release indexes stock.
	release []int
}

// add puts a layer in stock. A chunked one cannot name a path twice.
func (h *history) add(items []item) int {
	l, seen := h.layer(h.t, items), map[string]bool{}
	if h.IntN(2) == 0 {
		items = slices.DeleteFunc(slices.Clone(items), func(i item) bool {
			again := seen[fileindex.Clean(i.Name)]
			seen[fileindex.Clean(i.Name)] = true
			return again
		})
		l = chunkedLayer(h.t, items...)
	}
	h.stock, h.built = append(h.stock, items), append(h.built, l)
	return len(h.stock) - 1
}

func (h *history) edit(release []int) []int {
	at := h.IntN(len(release) + 1)
	switch kind := h.IntN(7); {
	case kind < 2 || len(release) == 0:
		m := newModel(h.t)
		for _, index := range release[:at] {
			m.nextLayer()
			for _, i := range h.stock[index] {
				_ = m.apply(i) // If that fails, so will the release.
			}
		}
		return slices.Insert(release, at, h.add(h.items(m)))
	case kind == 2:
		return slices.Insert(release, at, h.IntN(len(h.stock)))
	case kind == 3:
		return slices.Delete(release, at%len(release), at%len(release)+1)
	case kind == 4:
		h.Shuffle(len(release), func(i, j int) { release[i], release[j] = release[j], release[i] })
	default:
		at %= len(release)
		release[at] = h.add(append(slices.Clone(h.stock[release[at]]), h.item()))
	}
	return release
}

// next gives a release that can be extracted, and the tree of a full pull.
func (h *history) next() ([]Layer, string) {
	for {
		release := h.edit(h.edit(slices.Clone(h.release)))
		var layers []Layer
		for _, index := range release {
			layers = append(layers, h.built[index])
		}
		root := h.t.TempDir()
		if _, err := Extract(h.t.Context(), root, layers, Options{}); !errors.Is(err, fault.Refused) {
			check(h.t, err)
			h.release = release
			return layers, root
		}
	}
}

func (h *history) damageSome(root string) {
	walk(h.t, root, func(_, path string, info fs.FileInfo) {
		if info.Mode().IsRegular() && info.Size() > 0 && h.IntN(20) == 0 {
			damage(h.t, path)
		}
	})
}

func TestAnyHistoryGivesTheTreeOfAFullPull(t *testing.T) {
	p := newPool(t)
	var reused int64
	for seed := range *seeds / 4 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			h := &history{generator: generator{rand.New(rand.NewPCG(seed, 2))}, t: t}
			var local []Local
			for range 7 {
				layers, full := h.next()
				o := Options{Local: local, Workers: 1 + h.IntN(4), Clone: seed%3 > 0, Reconcile: seed%3 > 1 && local != nil}
				parent := ""
				if o.Reconcile {
					parent = local[0].Root
				}
				o.Intact = seed%2 == 0
				tree, result := extractIn(t, p.subvolume(parent), o, layers...)
				wantSame(t, describe(t, full, true), describe(t, tree.Root, true))
				wantScanToShow(t, full, layers, local)
				if !o.Intact || seed%3 < 2 {
					h.damageSome(tree.Root)
				}
				local, reused = append([]Local{tree}, local[:min(len(local), h.IntN(2))]...), reused+result.Reused
			}
		})
	}
	if reused == 0 {
		t.Error("nothing was ever reused")
	}
}

func TestAnIntactSnapshotIsNotReadBack(t *testing.T) {
	p := newPool(t)
	base := layer(t, dir("d"), file("d/kept", "kept"), file("d/one", "twins"), hardlink("d/two", "d/one"), dir("e"), file("e/gone", "gone"), file("e/loose", "l"))
	parent, _ := extractIn(t, p.subvolume(""), Options{}, base)
	top := layer(t, file("d/two", "twins"), file("e/.wh.gone", ""), file("e/loose", "l").mode(0o600))
	want, _ := extract(t, Options{}, base, top)
	for _, cutShort := range []bool{false, true} {
		root := p.subvolume(parent.Root)
		// Only a read could show this.
		damage(t, root+"/d/kept")
		if cutShort {
			check(t, os.Mkdir(filepath.Join(root, stagingName), 0o700))
		}
		_, err := Extract(t.Context(), root, []Layer{base, top}, Options{Local: []Local{parent}, Clone: true, Reconcile: true, Intact: true})
		check(t, err)
		wanted, got := describe(t, want.Root, true), describe(t, root, true)
		if read := got["d/kept"] == wanted["d/kept"]; read != cutShort {
			t.Errorf("after a run that was cut short (%v), the file was read back: %v", cutShort, read)
		}
		got["d/kept"] = wanted["d/kept"]
		wantSame(t, wanted, got)
	}
}
