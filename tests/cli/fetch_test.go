package cli_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// wantTrueForecasts upgrades, and holds check and a dry run to what that has fetched.
func wantTrueForecasts(t *testing.T, d *rig.Disk, image string) (check api.Check, fetched int64) {
	t.Helper()
	check = rig.Decode[api.Check](t, d.Run("check", image, "--json").Want(t, 100))
	preview := d.Want(0, "upgrade", image, "--dry-run").Preview
	if bytes := d.Advance(image).Bytes; bytes != nil {
		fetched = bytes.Fetched
	}
	if preview.Fetch != fetched || check.FetchAtMost < fetched {
		t.Errorf("fetched %d; the dry run said %d, and check at most %d", fetched, preview.Fetch, check.FetchAtMost)
	}
	return check, fetched
}

// covering has a base layer of 2 MiB. The first image replaces one of its files and deletes two,
// and the second still deletes one.
func covering() (first, second testimage.Image) {
	base := testimage.OS("0", shipped, file{Path: "usr/stays", Data: testimage.Noise(1, 1<<20)}, file{Path: "usr/never", Data: testimage.Noise(2, 1<<20)},
		file{Path: "usr/replaced", Data: testimage.Noise(3, 8<<10)}, file{Path: "usr/deleted", Data: testimage.Noise(4, 8<<10)})
	never := file{Path: "usr/.wh.never"}
	return base.With(testimage.OSRelease("1"), never, file{Path: "usr/replaced", Data: "other"}, file{Path: "usr/.wh.deleted"}),
		base.With(testimage.OSRelease("2"), never)
}

func TestAFileThatTheNextImageUncovers(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		registry := testimage.StartRegistry(t)
		first, second := covering()
		v1, v2 := registry.Push(t, "os:1", first), registry.Push(t, "os:2", second)
		plain := rig.Install(t, v1, layout, "--tls-verify=false")
		online, offline := plain.Copy(t), plain.Copy(t)

		if check, fetched := wantTrueForecasts(t, plain, v2); check.Fetch > 1<<10 || fetched < 2<<20 || check.FetchAtMost > check.Size+256<<10 {
			t.Errorf("with no delta, check said %+v, and the upgrade fetched %d", check, fetched)
		}
		stick := filepath.Join(t.TempDir(), "delta.tar")
		rig.Run(t, "delta", v1, v2, "--tls-verify=false").Want(t, 0, "published")
		rig.Run(t, "export", "--from", v1, v2, stick, "--tls-verify=false").Want(t, 0)
		online.Run("check", v2).Want(t, 100, "KiB of 2.0 MiB, with a delta; at most 2.2 MiB")
		for d, image := range map[*rig.Disk]string{online: v2, offline: "oci-archive:" + stick} {
			if check, fetched := wantTrueForecasts(t, d, image); check.Fetch != fetched || fetched > 18<<10 {
				t.Errorf("from %s, check said %+v, and the upgrade fetched %d", image, check, fetched)
			}
			d.Root(2, func(root string) {
				if read(t, root+"/usr/replaced") != testimage.Noise(3, 8<<10) || read(t, root+"/usr/deleted") != testimage.Noise(4, 8<<10) {
					t.Errorf("from %s, the files are wrong", image)
				}
			})
			d.Run("verify").Want(t, 0)
		}
	})
}

func TestForecastsHoldWhateverGoesWrong(t *testing.T) {
	t.Parallel()
	registry := testimage.StartRegistry(t)
	base := testimage.OS("0", shipped, file{Path: "usr/stays", Data: testimage.Noise(1, 1<<20)})
	version := func(v string, library int) testimage.Image {
		return base.With(testimage.OSRelease(v), file{Path: "usr/library", Data: libraryIn(library)[:1<<20]})
	}
	full := rig.Install(t, registry.Push(t, "os:1", version("1", 1)), api.AB, "--tls-verify=false")
	v2, v3, noDelta := registry.Push(t, "os:2", version("2", 2)), registry.Push(t, "os:3", version("3", 3)), registry.Push(t, "os:4", version("4", 4))
	full.Advance(v2)
	rig.Run(t, "delta", v2, v3, "--tls-verify=false").Want(t, 0, "published")
	damage := func(d *rig.Disk, path string) { d.Root(2, func(root string) { d.Poke(root+path, 500<<10, "rot") }) }

	for what, prepare := range map[string]func(*testing.T, *rig.Disk) (image string){
		"a file of a shared layer is damaged": func(_ *testing.T, d *rig.Disk) string { damage(d, "/usr/stays"); return v3 },
		"a patch's source is damaged":         func(_ *testing.T, d *rig.Disk) string { damage(d, "/usr/library"); return v3 },
		"the image is a file":                 func(t *testing.T, _ *rig.Disk) string { return version("3", 3).Layout(t) },
		"data has no room for the download": func(t *testing.T, d *rig.Disk) string {
			d.Mount(partition.Data, func(dir string) {
				testenv.Run(t, "sh", "-c", `fallocate -l $(( ($(stat -fc '%a - %b / 10' "$0")) * $(stat -fc %S "$0") )) "$0"/filler`, dir)
			})
			return noDelta
		},
	} {
		t.Run(what, func(t *testing.T) {
			d := full.Copy(t)
			if _, fetched := wantTrueForecasts(t, d, prepare(t, d)); fetched < 1<<20 {
				t.Errorf("it fetched only %d", fetched)
			}
		})
	}

	t.Log("a delta file that cannot serve costs no deployment")
	stick := filepath.Join(t.TempDir(), "delta.tar")
	rig.Run(t, "export", "--from", v2, v3, stick, "--tls-verify=false").Want(t, 0)
	damage(full, "/usr/stays")
	full.Expect(1, "error/needs-whole-image", "upgrade", "oci-archive:"+stick)
	full.WantState("*2:good 1:good")

	t.Log("what is staged is not fetched again")
	full.Want(0, "upgrade", v3, "--stage-only")
	if preview := full.Want(0, "upgrade", v3, "--dry-run").Preview; preview.Fetch != 0 {
		t.Errorf("the dry run said %d", preview.Fetch)
	}
}

func TestDecayThatVerifyHasFoundIsNotInherited(t *testing.T) {
	t.Parallel()
	content := testimage.Noise(1, 100<<10)
	base := testimage.OS("1", shipped, file{Path: "usr/a", Data: content})
	next := base.With(testimage.OSRelease("2")).Layout(t)
	fresh := rig.Install(t, base.Layout(t), api.Snapshots)
	staged := fresh.Copy(t)
	staged.Want(0, "upgrade", next, "--stage-only")
	for _, d := range []*rig.Disk{fresh, staged} {
		decay(t, d, content)
		d.Run("verify", "1").Want(t, 1, "/usr/a")
		if _, fetched := wantTrueForecasts(t, d, next); fetched < 100<<10 {
			t.Errorf("it fetched only %d", fetched)
		}
	}
	fresh.Run("verify", "2").Want(t, 0)
	staged.Run("verify", "3").Want(t, 0)
}

func TestAKilledCommandLeavesNoDownload(t *testing.T) {
	t.Parallel()
	registry := testimage.StartRegistry(t)
	d := rig.Install(t, release(t, "1", shipped), api.AB, "--tls-verify=false")
	registry.Push(t, "os:2", testimage.OS("2", shipped, file{Path: "usr/large", Data: testimage.Noise(1, 1<<20)}))
	for _, command := range [][]string{{"diff"}, {"upgrade", "--dry-run"}} {
		proxy, temp, downloading := registry.Proxy(t), t.TempDir(), make(chan struct{})
		// The request for what follows the head of the large layer comes once its file in the spool is open.
		begun := sync.OnceFunc(func() { close(downloading) })
		proxy.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if asked := r.Header.Get("Range"); asked == "" || strings.HasPrefix(asked, "bytes=0-") {
				next.ServeHTTP(w, r)
				return
			}
			begun()
			<-r.Context().Done()
		})
		cmd := rig.Command(t, append(command, proxy.Host+"/os:2", "--disk", d.Path, "--tls-verify=false")...)
		cmd.Env = append(os.Environ(), "TMPDIR="+temp)
		testenv.Check(t, cmd.Start())
		ended := make(chan error)
		go func() { ended <- cmd.Wait() }()
		select {
		case err := <-ended:
			t.Fatalf("%s has ended by itself: %v", command, err)
		case <-downloading:
		}
		testenv.Check(t, cmd.Process.Kill())
		<-ended
		if left := names(t, temp); len(left) > 0 {
			t.Errorf("%s left %q", command, left)
		}
	}
}
