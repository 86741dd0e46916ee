package unpack

import (
	"io/fs"
	"os"
	"testing"
	"testing/fstest"
)

// wantScanToShow compares a scan of the layers with their extracted tree.
func wantScanToShow(t *testing.T, root string, layers []Layer, local []Local) {
	t.Helper()
	const head = 150
	tree, err := Scan(t.Context(), layers, Options{Local: local}, func(string, int64) int { return head })
	check(t, err)
	list := func(fsys fs.FS) files {
		found := files{}
		check(t, fs.WalkDir(fsys, ".", func(path string, d fs.DirEntry, err error) error {
			check(t, err)
			info, err := d.Info()
			check(t, err)
			var data []byte
			if d.Type().IsRegular() {
				data, err = fs.ReadFile(fsys, path)
			}
			if target, _ := fs.ReadLink(fsys, path); path != "." {
				found[path] = info.Mode().String() + target + string(data[:min(len(data), head)])
			}
			return err
		}))
		return found
	}
	wantSame(t, list(os.DirFS(root)), list(tree))
}

func TestScanIsAFilesystem(t *testing.T) {
	image := layer(t, file("usr/lib/os-release", "ID=debian"), symlink("etc/os-release", "/usr/lib/os-release"),
		file("objects/1", "kernel"), hardlink("boot/vmlinuz", "objects/1"))
	tree, err := Scan(t.Context(), []Layer{image}, Options{}, func(string, int64) int { return 100 })
	check(t, err)
	check(t, fstest.TestFS(tree, "usr/lib/os-release", "boot/vmlinuz"))
	if data, err := fs.ReadFile(tree, "etc/os-release"); string(data) != "ID=debian" {
		t.Errorf("through an absolute link: %q, %v", data, err)
	}
}

func TestScanKeepsHeadsAndTrueSizes(t *testing.T) {
	big := noise(1, 500_000)
	heads := map[string]int{"a": 3, "b": 200_000}
	tree, err := Scan(t.Context(), []Layer{layer(t, file("a", big), file("b", big), file("c", big))}, Options{},
		func(path string, _ int64) int { return heads[path] })
	check(t, err)
	for _, name := range []string{"a", "b", "c"} {
		data, err := fs.ReadFile(tree, name)
		check(t, err)
		info, err := fs.Stat(tree, name)
		check(t, err)
		if string(data) != big[:heads[name]] || info.Size() != int64(len(big)) {
			t.Errorf("%s reads as %d of %d bytes", name, len(data), info.Size())
		}
	}
}
