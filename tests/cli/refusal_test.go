package cli_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// verdict is an exit code and a reason. The zero value accepts.
type verdict struct {
	code   int
	reason string
}

func wantVerdict(t *testing.T, want verdict, command string, o rig.Output) {
	t.Helper()
	got := verdict{code: o.Code}
	if o.Code != 0 {
		got.reason = rig.Decode[api.Result](t, o).Reason
	}
	if got != want {
		t.Errorf("%s: want %v, got %v", command, want, o)
	}
}

// wantRefused checks that a dry run and an upgrade agree, and cost the node nothing.
func wantRefused(t *testing.T, d *rig.Disk, image string, want verdict) {
	t.Helper()
	before := d.Summary()
	wantVerdict(t, want, "--dry-run", d.Run("upgrade", image, "--dry-run", "--json"))
	wantVerdict(t, want, "upgrade", d.Run("upgrade", image, "--json"))
	if after := d.Summary(); after != before {
		t.Errorf("the node went from %q to %q", before, after)
	}
}

func many(count int, f func(name string) file) (files []file) {
	for n := range count {
		files = append(files, f(fmt.Sprint(n)))
	}
	return files
}

func sized(path string, size int64) file {
	return file{Path: path, Data: strings.Repeat("x", int(size))}
}

func binarySize(t *testing.T) int64 {
	info, err := os.Stat(testenv.Binary(t))
	testenv.Check(t, err)
	return info.Size()
}

func TestEveryCommandGivesTheSameVerdict(t *testing.T) {
	t.Parallel()
	const initramfs, builtin = "boot/initrd.img-" + testimage.KernelVersion, "usr/lib/modules/" + testimage.KernelVersion + "/modules.builtin"
	version := func(v string, files ...file) testimage.Image { return testimage.OS(v).With(files...) }
	v3 := func(files ...file) testimage.Image { return version("3", files...) }
	driverless := strings.Repeat("\x00", 7<<20) + testimage.Cpio("init", "scripts/functions")
	limit, notBootable := verdict{3, "limit"}, verdict{3, "not-bootable"}

	// All come from one repository, under tags that hint at nothing.
	registry := testimage.StartRegistry(t)
	install := func(layout api.Layout) *rig.Disk {
		return rig.Install(t, registry.Push(t, "os:first", version("2")), layout, "--tls-verify=false", "--slot-size", "128M")
	}
	// Only the first must give a deployment up. The others write, and then judge.
	full, freeSlot, pool := install(api.AB), install(api.AB), install(api.Snapshots)
	full.Advance(registry.Push(t, "os:second", version("2.1")))

	for name, row := range map[string]struct {
		image testimage.Image
		want  verdict
		// ofNode is true of a verdict that inspect cannot give.
		ofNode bool
	}{
		"65,001 names":      {image: v3(many(65000, func(n string) file { return file{Path: "usr/names/" + n, Hardlink: "usr/bin/sh"} })...), want: limit},
		"a large attribute": {image: v3(file{Path: "usr/a", Xattrs: map[string]string{"user.a": strings.Repeat("a", 5000)}}), want: limit},
		"a long link":       {image: v3(file{Path: "usr/a", Link: strings.Repeat("a", 4096)}), want: limit},
		"etc is a link":     {image: v3(file{Path: "etc", Link: "usr/lib"}), want: notBootable},
		"proc is a file":    {image: v3(file{Path: "proc"}), want: notBootable},
		"var is in run":     {image: v3(file{Path: "var", Link: "run/var"}), want: notBootable},
		"tmp is a loop":     {image: v3(file{Path: "tmp", Link: "tmp"}), want: notBootable},
		"a large initramfs with no driver": {
			image: v3(file{Path: builtin, Data: "kernel/fs/xfs/xfs.ko\n"}, file{Path: initramfs, Data: driverless}), want: verdict{3, "no-filesystem-driver"},
		},
		"the same, under another name": {
			image: v3(file{Path: builtin, Data: "kernel/fs/xfs/xfs.ko\n"}, file{Path: "usr/blob", Data: driverless}, file{Path: initramfs, Hardlink: "usr/blob"}),
			want:  verdict{3, "no-filesystem-driver"},
		},
		"a downgrade":            {image: version("1"), want: verdict{3, "downgrade"}, ofNode: true},
		"SELinux with no policy": {image: v3(file{Path: "etc/selinux/config", Data: "SELINUX=enforcing\n"}), want: verdict{3, "selinux"}},
	} {
		image := registry.Push(t, "os:latest", row.image)
		t.Run(name, func(t *testing.T) {
			wantVerdict(t, map[bool]verdict{false: row.want}[row.ofNode], "inspect", rig.Run(t, "inspect", image, "--tls-verify=false", "--json"))
			wantRefused(t, full, image, row.want)
			wantVerdict(t, row.want, "into a free slot", freeSlot.Run("upgrade", image, "--json"))
			wantVerdict(t, row.want, "into a pool", pool.Run("upgrade", image, "--json"))
		})
	}

	full.Write(partition.Data, "deployments/2/etc/osupgrade/config.d/50-test.yaml", "persist: [/opt/cni]\n")
	wantRefused(t, full, registry.Push(t, "os:latest", v3(file{Path: "opt/cni"})), notBootable)
	wantRefused(t, full, registry.Push(t, "os:latest", v3(file{Path: "opt", Link: "run"})), verdict{2, "bad-config"})
	full.WantState("*2:good 1:good")
	for _, d := range []*rig.Disk{full, freeSlot, pool} {
		d.Run("verify").Want(t, 0)
	}
}

func TestDamagedLayerCostsNoRollbackTarget(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.AB)
	d.Advance(release(t, "2"))
	v3 := testimage.OS("3", file{Path: "usr/a", Data: testimage.Noise(1, 1<<20)})
	v3.Labels = map[string]string{"osupgrade.bootable": "true"}
	layers, err := v3.Build(t).Layers()
	testenv.Check(t, err)
	digest, err := layers[1].Digest()
	testenv.Check(t, err)
	image := v3.Layout(t)
	d.Poke(strings.Split(image, ":")[1]+"/blobs/sha256/"+digest.Hex, 900<<10, "damage")
	wantVerdict(t, verdict{3, "bad-digest"}, "inspect", rig.Run(t, "inspect", image, "--json"))
	wantRefused(t, d, image, verdict{3, "bad-digest"})
}

func TestRoomIsCountedAsItWillBeWritten(t *testing.T) {
	t.Parallel()
	// A slot of 96 MiB has 12,288 inodes, and 91 MiB for files.
	d := rig.Install(t, release(t, "1"), api.AB, "--slot-size", "96M")
	d.Advance(release(t, "2"))
	noSpace, left := verdict{1, "no-space"}, 91<<20-binarySize(t)
	crowded := release(t, "3", many(12288, func(n string) file { return file{Path: "usr/many/" + n} })...)
	wantRefused(t, d, crowded, noSpace)
	wantRefused(t, d, release(t, "3", sized("usr/a", left+1<<20)), noSpace)
	wantVerdict(t, noSpace, "install", d.Run("install", crowded, "--layout", "ab", "--slot-size", "96M", "--yes", "--json"))
	d.WantState("*2:good 1:good")

	sparse := testimage.OS("3", file{Path: "usr/sparse", Data: "data", Hole: 128 << 20})
	for _, image := range []testimage.Image{
		sparse,
		// Now only a listing tells of the sparse file.
		sparse.With(testimage.OSRelease("4"), sized("usr/a", left-2<<20)),
		// This one's osupgrade is not added a second time.
		testimage.OS("5", sized("usr/a", left-2<<20), file{Path: "usr/bin/osupgrade", Data: read(t, testenv.Binary(t)), Mode: 0o755}),
	} {
		image.Zstd = true
		name := image.Layout(t)
		d.Expect(0, "dry-run/would-upgrade", "upgrade", name, "--dry-run")
		d.Advance(name)
	}
	d.Run("verify").Want(t, 0)
}

func TestEtcMustFitTheDataPartitionTwice(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.AB, "--slot-size", "800M")
	d.Mount(partition.Data, func(dir string) {
		var st unix.Statfs_t
		testenv.Check(t, unix.Statfs(dir, &st))
		testenv.Run(t, "fallocate", "-l", fmt.Sprint(int64(st.Bavail)*st.Bsize-40<<20), dir+"/ballast")
	})
	// The copies on data have no holes and no hard links.
	large := release(t, "3", file{Path: "etc/large", Data: "data", Hole: 12 << 20}, file{Path: "etc/again", Hardlink: "etc/large"})
	dataFull := verdict{1, "data-full"}
	wantRefused(t, d, large, dataFull)
	d.Advance(release(t, "2"))
	wantRefused(t, d, large, dataFull)
	wantRefused(t, d, release(t, "3", many(11000, func(n string) file { return file{Path: "etc/many/" + n} })...), dataFull)
	d.Advance(release(t, "3", sized("etc/large", 12<<20)))
}

func TestAttributesThatLinuxCannotHoldAreDropped(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := rig.Install(t, release(t, "1"), layout)
		d.Advance(release(t, "2"))
		v3 := testimage.OS("3",
			file{Path: "usr/a", Data: "a", Xattrs: map[string]string{"com.apple.provenance": "x", "user.kept": strings.Repeat("k", 4040)}},
			file{Path: "usr/link", Link: "a", Xattrs: map[string]string{"user.note": "x"}})
		image := v3.Layout(t)
		rig.Run(t, "inspect", image).Want(t, 0, "com.apple.provenance", "user.note")
		d.Run("upgrade", image, "--dry-run").Want(t, 0, "com.apple.provenance")
		d.Run("upgrade", image).Want(t, 0, "com.apple.provenance")
		d.Want(0, "confirm")
		if r := d.Advance(v3.With(testimage.OSRelease("4")).Layout(t)); r.Bytes.Reused == 0 || r.Bytes.Fetched > 300 {
			t.Errorf("the layer was not reused: %+v", r.Bytes)
		}
		d.Run("verify").Want(t, 0)
		d.Root(4, func(root string) {
			if size, err := unix.Getxattr(root+"/usr/a", "user.kept", nil); size != 4040 {
				t.Errorf("the attribute that fits has %d bytes: %v", size, err)
			}
		})
	})
}

func TestReadingThroughDoesNotDoubleTheDownload(t *testing.T) {
	t.Parallel()
	registry := testimage.StartRegistry(t)
	d := rig.Install(t, registry.Push(t, "os:1", testimage.OS("1")), api.AB, "--tls-verify=false")
	d.Advance(registry.Push(t, "os:2", testimage.OS("2")))
	kept := file{Path: "usr/a", Data: testimage.Noise(1, 2<<20)}
	if r := d.Advance(registry.Push(t, "os:3", testimage.OS("3", kept))); r.Bytes.Fetched > 2<<20+4096 {
		t.Errorf("fetched %d bytes for a layer of 2 MiB", r.Bytes.Fetched)
	}

	testenv.Need(t, "skopeo")
	chunked := registry.Host + "/chunked:4"
	testenv.Run(t, "skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", "--dest-compress-format", "zstd:chunked", "--dest-force-compress-format",
		release(t, "4", kept, file{Path: "usr/b", Data: testimage.Noise(2, 1<<20)}), "docker://"+chunked)
	if r := d.Advance(chunked); r.Bytes.Fetched > 3<<19 {
		t.Errorf("fetched %d bytes for a change of 1 MiB", r.Bytes.Fetched)
	}
}
