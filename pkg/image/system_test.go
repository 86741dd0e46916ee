package image_test

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func TestInspectAndJudgeAgree(t *testing.T) {
	t.Parallel()
	const v = testimage.KernelVersion
	// In a bootc image every name is a hardlink into the ostree repository.
	var bootc testimage.Layer
	for n, f := range append(testimage.Userland(runtime.GOARCH), testimage.OSRelease("2.0"), testimage.Modules(v),
		testimage.File{Path: "usr/lib/modules/" + v + "/vmlinuz", Data: testimage.Kernel(runtime.GOARCH, v)},
		testimage.File{Path: "usr/lib/modules/" + v + "/initramfs.img", Data: testimage.Initramfs(v)}) {
		if f.Data != "" {
			object := f
			object.Path = fmt.Sprintf("sysroot/ostree/repo/objects/%02x/0.file", n)
			bootc, f = append(bootc, object), testimage.File{Path: f.Path, Hardlink: object.Path, Mode: f.Mode}
		}
		bootc = append(bootc, f)
	}
	for _, c := range []struct {
		image             testimage.Image
		kernel, initramfs string
	}{
		{testimage.OS("2.0"), "boot/vmlinuz-" + v, "boot/initrd.img-" + v},
		{testimage.Image{Layers: []testimage.Layer{bootc}}, "usr/lib/modules/" + v + "/vmlinuz", "usr/lib/modules/" + v + "/initramfs.img"},
	} {
		img := open(t, c.image.Layout(t), plain)
		scanned, err := img.Inspect(t.Context(), image.ExtractOptions{})
		testenv.Check(t, err)
		dir, stats, err := extract(t, img, image.ExtractOptions{})
		testenv.Check(t, err)
		written, err := img.Judge(dir)
		testenv.Check(t, err)
		want := &image.System{
			Name: "Test Linux 1", ID: "test", Version: "2.0", Init: "usr/lib/systemd/systemd", Size: stats.Unpacked,
			Kernel: image.Kernel{Version: v, Path: c.kernel, Initramfs: c.initramfs},
		}
		if diff := cmp.Diff(want, scanned) + cmp.Diff(want, written); diff != "" || want.Size == 0 {
			t.Error(diff, want.Size)
		}
	}
}

func TestTheVersionFallsBackToTheLabelAndThenTheTag(t *testing.T) {
	t.Parallel()
	release := testimage.OS("")
	system, err := inspect(t, release.Layout(t), plain)
	if err != nil || system.Version != "latest" || !system.VersionFromTag {
		t.Fatalf("got %+v, %v", system, err)
	}
	release.Labels = map[string]string{"org.opencontainers.image.version": "3.1", "containers.bootc": "1"}
	system, err = inspect(t, release.Layout(t), plain)
	if err != nil || system.Version != "3.1" || system.VersionFromTag || !open(t, release.Layout(t), plain).Info().MarkedBootable {
		t.Fatalf("got %+v, %v", system, err)
	}
}

func TestAnApplicationIsRefusedWithAllItsFaults(t *testing.T) {
	t.Parallel()
	app := testimage.Image{}.With(testimage.File{Path: "app", Data: "binary"})
	_, err := inspect(t, app.Layout(t), plain)
	wantError(t, err, fault.Refused, "not-an-os", "application", "no kernel", "no systemd", "no os-release", "e2fsprogs")

	_, err = inspect(t, app.With(testimage.File{Path: "etc/os-release", Data: "NAME=\"Evil\x1b[2J\""}).Layout(t), plain)
	wantError(t, err, fault.Refused, "not-an-os", `a container image of Evil\x1b[2J`)

	_, _, err = extract(t, open(t, testimage.Image{}.Layout(t), plain), image.ExtractOptions{})
	wantError(t, err, fault.Refused, "not-an-os", "no layers")
}

func rawDisk(size int) string {
	return strings.Repeat("\x00", 512) + "EFI PART" + testimage.Noise(2, size-520)
}

func TestACarrierIsRefusedWithoutItsDownload(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	r := testimage.StartRegistry(t)
	userland := testimage.Image{Layers: []testimage.Layer{append(testimage.Userland(runtime.GOARCH), testimage.OSRelease("5.5"))}}
	sum := testimage.File{Path: "x/sum", Data: "0123 payload"}
	innocent := userland.With(sum, testimage.File{Path: "x/payload.bin", Data: testimage.ISO(size)}, testimage.File{Path: "x/z", Data: "."})
	zstd := innocent
	zstd.Zstd = true
	for what, c := range map[string]struct {
		image        testimage.Image
		fault        testimage.Fault
		reason, file string
	}{
		"elemental": {testimage.ISOCarrier(size), nil, "iso-image", "/elemental-iso/installer.iso"},
		"any-name":  {innocent, nil, "iso-image", "/x/payload.bin"},
		"zstd":      {zstd, nil, "iso-image", "/x/payload.bin"},
		"no-ranges": {innocent, testimage.IgnoreRange, "iso-image", "/x/payload.bin"},
		"raw-disk":  {userland.With(testimage.File{Path: "elemental-disk/os.raw", Data: rawDisk(size)}), nil, "disk-image", "/elemental-disk/os.raw"},
		"squashed": {testimage.Image{}.With(
			testimage.File{Path: "elemental-iso/os.iso", Data: testimage.ISO(size)}, testimage.File{Path: "usr/bin/busybox", Data: testimage.Noise(8, size/40)},
		), nil, "iso-image", "/elemental-iso/os.iso"},
		"only-layer": {testimage.Image{}.With(testimage.File{Path: "disk/os", Data: "QFI\xfb" + testimage.Noise(3, size)}), nil, "disk-image", "qcow2"},
	} {
		t.Run(what, func(t *testing.T) {
			proxy := r.Proxy(t)
			proxy.Set(c.fault)
			r.Push(t, "sle/micro-container:"+what, c.image)
			img := open(t, proxy.Host+"/sle/micro-container:"+what, plain)
			wantError(t, img.Preflight(t.Context(), image.ExtractOptions{}), fault.Refused, c.reason, c.file, "use the container image")
			_, err := img.Inspect(t.Context(), image.ExtractOptions{})
			wantError(t, err, fault.Refused, c.reason, c.file)
			// A server that ignores Range sends what the sockets hold, wanted or not.
			if c.fault == nil && proxy.Sent() > size/16 {
				t.Errorf("fetched %d bytes", proxy.Sent())
			}
		})
	}
}

func TestARealISOIsKnownInEveryWrapping(t *testing.T) {
	t.Parallel()
	r, dir := testimage.StartRegistry(t), t.TempDir()
	testenv.Check(t, os.WriteFile(dir+"/rootfs", []byte(testimage.Noise(4, 4<<20)), 0o644))
	testenv.Run(t, "xorriso", "-as", "mkisofs", "-quiet", "-o", dir+"/live.iso", dir+"/rootfs")
	iso, err := os.ReadFile(dir + "/live.iso")
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(dir+"/renamed.tar", iso, 0o644))
	for _, name := range []string{dir + "/live.iso", dir + "/renamed.tar", "oci-archive:" + dir + "/renamed.tar", "docker-archive:" + dir + "/live.iso"} {
		wantError(t, tryOpen(t, name, plain), fault.Refused, "iso-image", dir, "use the container image")
	}

	proxy := r.Proxy(t)
	blob := mutate.Addendum{
		Layer:       static.NewLayer(iso, types.OCIUncompressedLayer),
		Annotations: map[string]string{"org.opencontainers.image.title": "live.iso"},
	}
	for tag, configType := range map[string]types.MediaType{"oras": "application/vnd.oci.empty.v1+json", "appended": types.OCIConfigJSON} {
		artifact, err := mutate.Append(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), configType), blob)
		testenv.Check(t, err)
		r.PushImage(t, "os/node:"+tag, artifact)
		_, err = inspect(t, proxy.Host+"/os/node:"+tag, plain)
		wantError(t, err, fault.Refused, "iso-image", "live.iso", "use the container image")
	}
	if proxy.Sent() > int64(len(iso))/8 {
		t.Errorf("fetched %d bytes", proxy.Sent())
	}

	// Behind a large file the head does not show it, and the tree does.
	buried := testimage.Image{}.With(testimage.File{Path: "bin/sh", Data: testimage.Noise(5, 1<<20)}, testimage.File{Path: "iso/live", Data: string(iso)})
	_, err = inspect(t, buried.Layout(t), plain)
	wantError(t, err, fault.Refused, "iso-image", "/iso/live")
}

func TestASystemThatMerelyHoldsAnISOPasses(t *testing.T) {
	t.Parallel()
	r := testimage.StartRegistry(t)
	iso := testimage.File{Path: "a/recovery.iso", Data: testimage.ISO(2 << 20)}
	system := testimage.OS("1", testimage.File{Path: "usr/lib/more", Data: testimage.Noise(6, 128<<10)})
	squashed := testimage.Image{}.With(slices.Concat(testimage.Layer{iso}, system.Layers[0], system.Layers[1])...)
	zstd := squashed
	zstd.Zstd = true
	for tag, release := range map[string]testimage.Image{"own-layer": system.With(iso), "ahead-of-the-system": squashed, "zstd": zstd} {
		img := open(t, r.Push(t, "os/node:"+tag, release), plain)
		dir, stats, err := extract(t, img, image.ExtractOptions{Spool: roomySpool(t)})
		testenv.Check(t, err)
		_, err = img.Judge(dir)
		testenv.Check(t, err)
		wantFile(t, dir, iso.Path, iso.Data)
		if size := img.Info().Size; stats.Fetched > size+4 {
			t.Errorf("%s: fetched %d bytes of %d", tag, stats.Fetched, size)
		}
	}
}
