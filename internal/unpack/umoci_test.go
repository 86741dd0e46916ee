package unpack

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// fileBlob is the path of a blob that is too large to keep in memory.
type fileBlob string

func (b fileBlob) Open(context.Context, int64) (io.ReadCloser, error) { return os.Open(string(b)) }

func layerIn(t *testing.T, tar string) Layer {
	f, err := os.Open(tar)
	check(t, err)
	defer f.Close()
	hash := digest.SHA256.Digester()
	size, err := io.Copy(hash.Hash(), f)
	check(t, err)
	return Layer{Digest: hash.Digest(), DiffID: hash.Digest(), Size: size, Blob: fileBlob(tar)}
}

func TestADebianRootIsWhatUmociMakesOfIt(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.Need(t, "umoci", "mmdebstrap")
	root, err := debian.Small.Tar(t.Context())
	check(t, err)
	tars := []string{root}
	// In Debian, lib and bin are links into usr, and gunzip has a second name.
	for _, items := range [][]item{
		{
			file("lib/systemd/system/added.service", "[Unit]"), file("usr/bin/gunzip", "replaced").mode(0o755),
			file("etc/apt/before", ""), file("etc/apt/.wh..wh..opq", ""), file("etc/apt/after", ""),
			file("var/.wh.cache", ""), file("bin/.wh.sed", ""), file("var/run/through-an-absolute-link", ""),
			file("bin/ping", "x").mode(0o4755).owner(3000000, 42).xattr("security.capability", capability),
		},
		{
			hardlink("sbin/shell", "bin/dash"), file("usr/bin/.wh.dash", ""), dir("var/lock").mode(0o1777),
			file("etc/systemd", "was a tree"), dir("var/cache").xattr("system.posix_acl_default", acl), symlink("usr/games", "bin"),
		},
	} {
		tars = append(tars, filepath.Join(t.TempDir(), "layer.tar"))
		check(t, os.WriteFile(tars[len(tars)-1], archive(t, items...), 0o644))
	}

	layout, theirs := filepath.Join(t.TempDir(), "layout"), filepath.Join(t.TempDir(), "root")
	testenv.Run(t, "umoci", "init", "--layout", layout)
	testenv.Run(t, "umoci", "new", "--image", layout+":x")
	var layers []Layer
	for _, tar := range tars {
		testenv.Run(t, "umoci", "raw", "add-layer", "--image", layout+":x", tar)
		layers = append(layers, layerIn(t, tar))
	}
	testenv.Run(t, "umoci", "raw", "unpack", "--image", layout+":x", theirs)

	ours, result := extract(t, Options{}, layers...)
	wantSame(t, describe(t, theirs, true), describe(t, ours.Root, true))
	if result.Entries < 2000 {
		t.Errorf("only %d entries were compared", result.Entries)
	}
}
