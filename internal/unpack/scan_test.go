package unpack

import (
	"context"
	"io"
	"io/fs"
	"os"
	"testing"
	"testing/fstest"
)

func keepFirst(length int) Keep {
	return Keep{Head: func(string, int64) int { return length }}
}

func readHead(fsys fs.FS, name string, length int64) ([]byte, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, length))
}

// wantScanToShow compares a scan of the layers with their extracted tree.
func wantScanToShow(t *testing.T, root string, layers []Layer, local []Local) {
	t.Helper()
	const head = 150
	tree, err := Scan(t.Context(), layers, Options{Local: local}, keepFirst(head))
	check(t, err)
	defer tree.Close()
	list := func(fsys fs.FS) files {
		found := files{}
		check(t, fs.WalkDir(fsys, ".", func(path string, d fs.DirEntry, err error) error {
			check(t, err)
			info, err := d.Info()
			check(t, err)
			var data []byte
			if d.Type().IsRegular() {
				data, err = readHead(fsys, path, head)
			}
			if target, _ := fs.ReadLink(fsys, path); path != "." {
				found[path] = info.Mode().String() + target + string(data)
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
	tree, err := Scan(t.Context(), []Layer{image}, Options{}, keepFirst(100))
	check(t, err)
	check(t, fstest.TestFS(tree, "usr/lib/os-release", "boot/vmlinuz"))
	if data, err := fs.ReadFile(tree, "etc/os-release"); string(data) != "ID=debian" {
		t.Errorf("through an absolute link: %q, %v", data, err)
	}
}

func TestScanReadsPastAHeadOnlyWhenAsked(t *testing.T) {
	big := noise(1, 500_000)
	image := layer(t, file("a", big))
	held, _ := extract(t, Options{}, image)
	damaged, _ := extract(t, Options{}, image)
	check(t, os.WriteFile(damaged.Root+"/a", []byte(noise(2, len(big))), 0o644))
	for name, c := range map[string]struct {
		local       []Local
		first, then int
	}{"new": {nil, 1, 2}, "held": {[]Local{held}, 0, 0}, "damaged": {[]Local{damaged}, 0, 1}} {
		counted := &countedBlob{Blob: image.Blob}
		l := image
		l.Blob = counted
		tree, err := Scan(t.Context(), []Layer{l}, Options{Local: c.local}, keepFirst(3))
		check(t, err)
		first := counted.opens
		data, err := fs.ReadFile(tree, "a")
		check(t, err)
		if string(data) != big || first != c.first || counted.opens != c.then {
			t.Errorf("%s: read %d of %d bytes, and opened the layer %d and then %d times", name, len(data), len(big), first, counted.opens)
		}
		tree.Close()
	}
}

type countedBlob struct {
	Blob
	opens int
}

func (b *countedBlob) Open(ctx context.Context, offset int64) (io.ReadCloser, error) {
	b.opens++
	return b.Blob.Open(ctx, offset)
}
