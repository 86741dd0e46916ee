package cli_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func libraryIn(version int) string {
	return testimage.Noise(uint64(version), 20<<10) + testimage.Noise(100, 4<<20)
}

// fromScratch is a release in one layer. From the second on, its account has another id than the node's.
func fromScratch(version int) testimage.Image {
	files := append(accountFiles("etcd", fmt.Sprint(989+min(version, 2)), "a-name-that-makes-the-file-worth-a-copy", "700"), shipped,
		file{Path: fmt.Sprintf("usr/lib/libapp.so.%d", version), Data: libraryIn(version), UID: 989 + min(version, 2)})
	img := testimage.OS(fmt.Sprint(version), files...)
	img.Layers = []testimage.Layer{slices.Concat(img.Layers...)}
	return img
}

func TestNodesFindDeltasByThemselves(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		registry := testimage.StartRegistry(t)
		name := func(version int) string { return fmt.Sprintf("%s/os:%d", registry.Host, version) }
		for version := 1; version <= 5; version++ {
			registry.Push(t, fmt.Sprint("os:", version), fromScratch(version))
		}
		d := rig.Install(t, name(1), layout, "--tls-verify=false")
		wantVersion := func(id, version int) {
			t.Helper()
			d.Run("verify", fmt.Sprint(id)).Want(t, 0)
			d.Root(id, func(root string) {
				library := fmt.Sprintf("%s/usr/lib/libapp.so.%d", root, version)
				if owner := testenv.Run(t, "stat", "-c%u", library); read(t, library) != libraryIn(version) || strings.TrimSpace(owner) != "990" {
					t.Errorf("deployment %d has the wrong library, or its owner %s is wrong", id, owner)
				}
			})
		}
		// The second time, the node's ids have changed the files that the delta starts from.
		for version := 2; version <= 3; version++ {
			made := rig.Decode[struct {
				api.Result
				Fetch, FetchWithout int64
			}](t, rig.Run(t, "delta", name(version-1), name(version), "--tls-verify=false", "--json").Want(t, 0))
			check := rig.Decode[api.Check](t, d.Run("check", name(version), "--json").Want(t, 100))
			d.Run("check", name(version)).Want(t, 100, "with a delta")
			preview := d.Want(0, "upgrade", name(version), "--dry-run").Preview
			fetched := d.Advance(name(version)).Bytes.Fetched
			if made.Outcome != "published" || made.Fetch > 30<<10 || made.FetchWithout != check.Size || !check.Delta || !preview.Delta ||
				check.Fetch != made.Fetch || preview.Fetch != made.Fetch || fetched != made.Fetch {
				t.Errorf("made %+v, foresaw %+v and %+v, and fetched %d", made, check, preview, fetched)
			}
			wantVersion(version, version)
		}

		stick := filepath.Join(t.TempDir(), "4.tar")
		rig.Run(t, "export", "--from", name(3), name(4), stick, "--tls-verify=false").Want(t, 0, "oci-archive:"+stick)
		rig.Run(t, "delta", name(3), name(4), "--output=", "--tls-verify=false").Want(t, 2, "--output is empty")
		rig.Run(t, "delta", name(3), name(4), "--output", stick+".too", "--tls-verify=false").Want(t, 0)
		if file := read(t, stick); len(file) > 50<<10 || file != read(t, stick+".too") {
			t.Errorf("the file has %d bytes, or the two commands differ", len(file))
		}
		rig.Run(t, "inspect", "oci-archive:"+stick).Want(t, 1, "is a delta from", "export the whole image")
		d.Advance("oci-archive:" + stick)
		wantVersion(4, 4)

		// Damage costs a download, and is not held against the image.
		rig.Run(t, "delta", name(4), name(5), "--tls-verify=false").Want(t, 0, "published")
		rig.Run(t, "export", "--from", name(4), name(5), stick, "--tls-verify=false").Want(t, 0)
		d.Root(4, func(root string) { d.Poke(root+"/usr/lib/libapp.so.4", 1<<20, "rot") })
		before := d.Summary()
		d.Expect(1, "error/needs-whole-image", "upgrade", "oci-archive:"+stick)
		d.WantState(before)
		d.Run("check", name(5)).Want(t, 100)
		d.Run("upgrade", name(5)).Want(t, 0, "cannot be used", "fetched 4.")
		wantVersion(5, 5)
	})
}

func TestRangesWinOverADeltaFromLongAgo(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "skopeo")
	registry := testimage.StartRegistry(t)
	with := func(version string, library uint64) string {
		name := registry.Host + "/os:" + version
		testenv.Run(t, "skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", "--dest-compress-format", "zstd:chunked", "--dest-force-compress-format",
			release(t, version, shipped, file{Path: "usr/stays", Data: testimage.Noise(1, 2<<20)}, file{Path: "usr/changes", Data: testimage.Noise(library, 2<<20)}), "docker://"+name)
		return name
	}
	v1, v2, v3 := with("1", 10), with("2", 20), with("3", 20)
	d := rig.Install(t, v1, api.Snapshots, "--tls-verify=false")
	d.Advance(v2)
	rig.Run(t, "delta", v1, v3, "--tls-verify=false").Want(t, 0, "published")
	if fetched := d.Advance(v3).Bytes.Fetched; fetched > 100<<10 {
		t.Errorf("fetched %d, though the current system has nearly all", fetched)
	}
}
