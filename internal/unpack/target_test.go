package unpack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

func filling(t *testing.T, dir string, megabytes int) Layer {
	var items []item
	for i := range megabytes {
		items = append(items, file(fmt.Sprint(dir, "/", i), strings.Repeat(dir, 1<<20)))
	}
	return layer(t, items...)
}

func TestAFullDiskIsAnError(t *testing.T) {
	root := mounted(t, "ext4", 16<<20)
	for _, layers := range [][]Layer{{filling(t, "a", 20)}, {filling(t, "a", 10), filling(t, "b", 10)}} {
		if _, err := Extract(t.Context(), root, layers, Options{}); !errors.Is(err, unix.ENOSPC) || errors.Is(err, fault.Refused) {
			t.Errorf("got %v", err)
		}
		wantServed(t, layers[0], 1)
	}
	extractIn(t, root, Options{}, filling(t, "a", 10))
}

func TestOnlyTheFinalTreeHasToFit(t *testing.T) {
	root := mounted(t, "ext4", 16<<20)
	extractIn(t, root, Options{Gentle: true}, filling(t, "a", 10), filling(t, "b", 10), layer(t, file(".wh.a", "")))
	if got := contents(t, root); got["a"] != "" || got["b/9"] != strings.Repeat("b", 1<<20) {
		t.Errorf("the tree has %d entries", len(got))
	}
}

func TestTheTargetMustBeEmpty(t *testing.T) {
	testenv.NeedRoot(t)
	root, image := t.TempDir(), []Layer{layer(t, file("d/a", "a"), file("own/x", "x"))}
	check(t, os.MkdirAll(root+"/own", 0o755))
	if _, err := Extract(t.Context(), root, image, Options{}); !errors.Is(err, fault.Usage) {
		t.Errorf("got %v", err)
	}
	index := root + "/own/index"
	_, err := Extract(t.Context(), root, image, Options{Skip: []string{"own"}, Index: index})
	check(t, err)
	if found, err := fileindex.Verify(t.Context(), index, root, "own"); err != nil || len(found) > 0 {
		t.Errorf("%v, %v", found, err)
	}
}

func TestAnUnfinishedTreeIsFinished(t *testing.T) {
	image := layer(t, file("d/a", "a"), file("d/b", "b"), hardlink("c", "d/b"))
	want, _ := extract(t, Options{}, image)
	// The index fails when all files have their names.
	root := t.TempDir()
	if _, err := Extract(t.Context(), root, []Layer{image}, Options{Index: "/dev/null/index"}); err == nil {
		t.Fatal("no error")
	}
	check(t, os.MkdirAll(filepath.Join(root, stagingName, "0", "1"), 0o755))
	check(t, os.WriteFile(root+"/d/mine", []byte("precious"), 0o644))
	if _, err := Extract(t.Context(), root, []Layer{image}, Options{}); !errors.Is(err, fault.Usage) || contents(t, root)["d/mine"] != "precious" {
		t.Errorf("with a stranger's file: %v", err)
	}
	check(t, os.Remove(root+"/d/mine"))
	extractIn(t, root, Options{}, image)
	wantSame(t, describe(t, want.Root, true), describe(t, root, true))
}

func TestTwoRunsDoNotShareATarget(t *testing.T) {
	testenv.NeedRoot(t)
	root := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	var second error
	_, _ = Extract(ctx, root, []Layer{stalling(layer(t, file("a", "a")), func() {
		_, second = Extract(t.Context(), root, nil, Options{})
		cancel()
	})}, Options{})
	if !errors.Is(second, fault.Later) {
		t.Errorf("got %v", second)
	}
}

func TestAnImagesLostAndFoundJoinsTheFilesystems(t *testing.T) {
	root := mounted(t, "ext4", 16<<20)
	check(t, os.WriteFile(root+"/lost+found/#12", []byte("found"), 0o644))
	_, err := Extract(t.Context(), root, []Layer{layer(t, file("lost+found/a", "a"), file("lost+found/d/b", "b"))}, Options{})
	check(t, err)
	if got := contents(t, root); got["lost+found/#12"] != "found" || got["lost+found/a"] != "a" || got["lost+found/d/b"] != "b" {
		t.Errorf("got %q", got)
	}
}
