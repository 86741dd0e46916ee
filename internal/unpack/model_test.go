package unpack

import (
	"archive/tar"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

var seeds = flag.Uint64("seeds", 100, "how many random images the property tests try")

// model applies layers the plain way: on disk, one entry after another.
type model struct {
	root string
	// own has the paths that the current layer made or passed through, and
	// whether it has an entry for them.
	own map[string]bool
}

func (m *model) nextLayer() { m.own = map[string]bool{} }

// locate resolves the parents of a name, and not the name itself.
func (m *model) locate(name string) (string, error) {
	name = path.Clean("/" + name)
	parent, err := securejoin.SecureJoin(m.root, path.Dir(name))
	return filepath.Join(parent, path.Base(name)), err
}

// apply changes nothing if it fails.
func (m *model) apply(i item) error {
	p, err := m.locate(i.Name)
	if name := filepath.Base(path.Clean("/" + i.Name)); strings.HasPrefix(name, ".wh.") {
		if err == nil && name == ".wh..wh..opq" {
			m.hideChildren(filepath.Dir(p))
		} else if err == nil {
			m.hide(filepath.Join(filepath.Dir(p), name[len(".wh."):]))
		}
		return nil
	}
	if err != nil {
		return err
	}
	made := m.root + ".new"
	defer os.RemoveAll(made) //nolint:errcheck // It is gone unless there was an error.
	if err := m.create(made, i); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(p), 0o755); err != nil {
		return err
	}
	for parent := filepath.Dir(p); parent != m.root; parent = filepath.Dir(parent) {
		if !m.own[parent] {
			m.own[parent] = false
		}
	}
	m.own[p] = true
	if old, err := os.Lstat(p); err != nil || !old.IsDir() || i.Typeflag != tar.TypeDir {
		must(os.RemoveAll(p))
		must(os.Rename(made, p))
	}
	if i.Typeflag != tar.TypeLink {
		setLike(p, i)
	}
	return nil
}

func (m *model) create(p string, i item) error {
	switch i.Typeflag {
	case tar.TypeDir:
		return os.Mkdir(p, 0o700)
	case tar.TypeSymlink:
		return os.Symlink(i.Linkname, p)
	case tar.TypeFifo:
		return unix.Mkfifo(p, 0o600)
	case tar.TypeLink:
		target, err := m.locate(i.Linkname)
		if err != nil {
			return err
		}
		return os.Link(target, p)
	}
	return os.WriteFile(p, []byte(i.content), 0o600)
}

func setLike(p string, i item) {
	must(os.Lchown(p, i.Uid, i.Gid))
	if i.Typeflag != tar.TypeSymlink {
		must(unix.Chmod(p, uint32(i.Mode)))
	}
	_ = unix.Lremovexattr(p, "trusted.x")
	if value, ok := i.PAXRecords["SCHILY.xattr.trusted.x"]; ok {
		must(unix.Lsetxattr(p, "trusted.x", []byte(value), 0))
	}
	when := unix.NsecToTimespec(i.ModTime.UnixNano())
	must(unix.UtimesNanoAt(unix.AT_FDCWD, p, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW))
}

func (m *model) hide(p string) {
	hasEntry, own := m.own[p]
	switch info, err := os.Lstat(p); {
	case err != nil:
	case !own:
		must(os.RemoveAll(p))
	case info.IsDir():
		if !hasEntry {
			setLike(p, dir(""))
		}
		m.hideChildren(p)
	}
}

func (m *model) hideChildren(p string) {
	if info, err := os.Lstat(p); err != nil || !info.IsDir() {
		return
	}
	children, _ := os.ReadDir(p)
	for _, child := range children {
		m.hide(filepath.Join(p, child.Name()))
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// generator draws from few names and contents, so that they collide.
type generator struct{ *rand.Rand }

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) path() string {
	names := make([]string, pick(g, 1, 1, 2, 2, 3))
	for i := range names {
		names[i] = pick(g, "a", "b", "c", "d")
	}
	return pick(g, "", "", "./", "/", "../") + strings.Join(names, "/")
}

func (g generator) item() item {
	var i item
	switch name := g.path(); g.IntN(14) {
	case 0, 1, 2:
		// Setgid is left out, as the model's own parents would inherit from it.
		i = dir(name).mode(pick[int64](g, 0o755, 0o700, 0o1777))
	case 3, 4:
		i = symlink(name, pick(g, g.path(), g.path(), "..", ".", "/"))
	case 5, 6, 7:
		return hardlink(name, g.path())
	case 8:
		return file(path.Join(path.Dir(name), ".wh."+path.Base(name)), "")
	case 9:
		if g.IntN(2) == 0 {
			return file(name+"/.wh..wh..opq", "")
		}
		i = entry(tar.TypeFifo, name, 0o660)
	default:
		size := pick(g, 0, 1, 100, 100, 100, 5000, 5000, 5000, 5000, 20000, smallFile, blockSize+1)
		i = file(name, noise(g.Uint64N(3), size)).mode(pick[int64](g, 0o644, 0o666, 0o4755, 0))
	}
	i.Uid, i.ModTime = pick(g, 0, 0, 1000), time.Unix(1e9, g.Int64N(2))
	if g.IntN(5) == 0 {
		i = i.xattr("trusted.x", pick(g, "1", "2"))
	}
	return i
}

// items makes the model's next layer from entries that it can apply.
func (g generator) items(m *model) (items []item) {
	m.nextLayer()
	for range g.IntN(25) {
		if i := g.item(); m.apply(i) == nil {
			items = append(items, i)
		}
	}
	return items
}

func (g generator) layer(t *testing.T, items []item) Layer {
	tar := archive(t, items...)
	return layerOf(pick(g, gzipOf, zstdOf, func(b []byte) []byte { return b })(tar), tar)
}

func newModel(t *testing.T) *model {
	m := &model{root: filepath.Join(t.TempDir(), "model")}
	check(t, os.Mkdir(m.root, 0o755))
	return m
}

func TestAnyWorkerCountGivesTheModelsTree(t *testing.T) {
	testenv.NeedRoot(t)
	defer unix.Umask(unix.Umask(0o022))
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			g, m := generator{rand.New(rand.NewPCG(seed, 1))}, newModel(t)
			var layers []Layer
			for range 1 + g.IntN(6) {
				layers = append(layers, g.layer(t, g.items(m)))
			}
			one, _ := extract(t, Options{Workers: 1}, layers...)
			many, _ := extract(t, Options{Workers: 2 + g.IntN(15), LowMemory: g.IntN(4) == 0}, layers...)
			wantSame(t, describe(t, m.root, false), describe(t, one.Root, false))
			wantSame(t, describe(t, one.Root, true), describe(t, many.Root, true))

			m.nextLayer()
			last := g.item()
			failure := m.apply(last)
			_, err := Extract(t.Context(), t.TempDir(), append(layers, layer(t, last)), Options{})
			if errors.Is(err, fault.Refused) != (failure != nil) {
				t.Errorf("to one more entry the model says %v, and we say %v", failure, err)
			}
		})
	}
}
