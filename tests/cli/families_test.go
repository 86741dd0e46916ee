package cli_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func TestAnImagesArgumentsComeBeforeTheNodesAndGoWithIt(t *testing.T) {
	t.Parallel()
	kargs := func(list string) file { return file{Path: "usr/lib/bootc/kargs.d/a.toml", Data: "kargs = " + list} }
	d := rig.Install(t, release(t, "1", kargs(`["loglevel=7", "root=/dev/vda3", "rw"]`)), api.AB, "--kernel-arg", "loglevel=3")
	entry := func(id int) (text string) {
		d.Root(id, func(root string) { text = read(t, root+"/.osupgrade/entry") })
		return text
	}
	if got := entry(1); !strings.Contains(got, "deployment=1 loglevel=7 systemd.mask=") || !strings.Contains(got, " loglevel=3\n") || strings.Contains(got, "vda3") {
		t.Errorf("the entry is %q", got)
	}
	wantRefused(t, d, release(t, "2", kargs(`["name=it's"]`)), verdict{3, "bad-kernel-arg"})
	d.Advance(release(t, "2"))
	if got := entry(2); !strings.Contains(got, "deployment=2 loglevel=3\n") {
		t.Errorf("the entry is %q", got)
	}
}

func TestAFamilysInitramfsIsToldToSkipItsUnits(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		kairos := []file{{Path: "usr/bin/kairos-agent"}, {Path: "system/oem", Dir: true}}
		d := rig.Install(t, release(t, "1", kairos...), layout)
		d.Advance(release(t, "2", kairos...))
		d.Advance(release(t, "3", kairos...))
		d.Run("verify").Want(t, 0)
		d.Run("status").Want(t, 0, "Family: kairos")
		d.Root(3, func(root string) {
			initrd, own := root+"/.osupgrade/initrd", read(t, root+"/boot/initrd.img-"+testimage.KernelVersion)
			dropIn := testenv.Run(t, "cpio", "--quiet", "-i", "--to-stdout", "-F", initrd, "etc/systemd/system/immucore.service.d/*")
			if !strings.Contains(dropIn, "Condition") || own != testimage.Initramfs(testimage.KernelVersion) || !strings.HasSuffix(read(t, initrd), own) {
				t.Errorf("the drop-in is %q, or the image's initramfs is not whole", dropIn)
			}
		})
		if got := d.GRUBView().Choice(); got != 3 {
			t.Errorf("GRUB would load %d", got)
		}
	})
}

func TestQuotedArgumentsWaitForANewerScript(t *testing.T) {
	t.Parallel()
	d := rig.NewDisk(t)
	d.WithBinary(testenv.FirstRelease.Binary(t)).Want(0, "install", release(t, "1"), "--layout", "ab", "--size", "4G")
	v2 := release(t, "2", file{Path: "usr/lib/bootc/kargs.d/a.toml", Data: `kargs = ['a="b c"']`})
	wantRefused(t, d, v2, verdict{1, "old-boot-script"})
	d.Run("repair").Want(t, 0, "brought grub.cfg up to date")
	d.Advance(v2)
}

func TestVersionsWithNoOrderAreNoDowngrade(t *testing.T) {
	t.Parallel()
	labelled := func(base, label string) string {
		image := testimage.OS("").With(file{Path: "usr/lib/os-release", Data: "VERSION_ID=" + base})
		image.Labels = map[string]string{"org.opencontainers.image.version": label}
		return image.Layout(t)
	}
	d := rig.Install(t, labelled("24.04", "24.04"), api.Snapshots)
	d.Advance(labelled("24.04", "1.5"))
	wantRefused(t, d, labelled("24.04", "1.4"), verdict{3, "downgrade"})
	d.Advance(release(t, "v1.4-9312047-head"))
	d.Advance(release(t, "v1.4-1840265-head"))
}

func TestANodeKeepsItsVariant(t *testing.T) {
	if t.Parallel(); runtime.GOARCH != "amd64" {
		t.Skip("the variants are amd64's")
	}
	registry := testimage.StartRegistry(t)
	push := func(version string, variants ...string) string {
		var index v1.ImageIndex = empty.Index
		for _, variant := range variants {
			index = mutate.AppendManifests(index, mutate.IndexAddendum{
				Add: testimage.OS(version + "+" + variant + "build").Build(t), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "amd64", Variant: variant}},
			})
		}
		testenv.Check(t, remote.WriteIndex(registry.Ref(t, "os:"+version), index))
		return registry.Host + "/os:" + version
	}
	d := rig.Install(t, push("1", "v2"), api.AB, "--tls-verify=false")
	if r := d.Advance(push("2", "", "v3", "v2")); r.Version != "2+v2build" {
		t.Errorf("it took %s", r.Version)
	}
	if r := d.Advance(push("3", "v3", "")); r.Version != "3+build" {
		t.Errorf("with its own variant gone, it took %s", r.Version)
	}
}

func TestADiskForAnotherProcessor(t *testing.T) {
	if t.Parallel(); runtime.GOARCH != "amd64" {
		t.Skip("the other processor is arm64")
	}
	image := testimage.Image{Arch: "arm64", Layers: []testimage.Layer{
		slices.Concat(testimage.Userland("arm64"), testimage.DebianKernel("arm64", testimage.KernelVersion), []file{testimage.OSRelease("1")}),
	}}.Layout(t)
	d, binary := rig.NewDisk(t), tree(t, "osupgrade", testimage.Program("arm64")+"\x00osupgrade boots format 1\x00")+"/osupgrade"
	testenv.Check(t, os.Chmod(binary, 0o755))
	install := func(args ...string) rig.Output {
		return d.Run(append([]string{"install", image, "--size", "4G", "--json"}, args...)...)
	}
	wantVerdict(t, verdict{3, "wrong-platform"}, "for this host", install())
	wantVerdict(t, verdict{2, "no-binary"}, "with no program", install("--arch", "aarch64"))
	wantVerdict(t, verdict{2, "usage"}, "for none", install("--arch", "sparc"))
	if _, err := os.Stat("/usr/lib/grub/arm64-efi"); err != nil {
		install("--arch", "arm64", "--binary", binary).Want(t, 1, "grub-efi-arm64-signed")
	}
	if _, err := os.Stat(d.Path); err == nil {
		t.Error("a refused install has made its file")
	}
}

func TestADiskWithLargeSectors(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := rig.Install(t, release(t, "1"), layout, "--sector-size", "4096")
		d.Advance(release(t, "2"))
		d.Run("doctor").Want(t, 0, "partition-table both GPTs")
		d.WantState("*2:good 1:good")
		if table := testenv.Run(t, "fdisk", "--sector-size", "4096", "--list", d.Path); !strings.Contains(table, "EFI System") {
			t.Errorf("fdisk finds %s", table)
		}
		esp, copied := d.Partition(partition.ESP), t.TempDir()+"/esp"
		testenv.Run(t, "dd", "if="+d.Path, "of="+copied, "iflag=skip_bytes,count_bytes", "bs=1M", "conv=sparse", fmt.Sprint("skip=", esp.Start), fmt.Sprint("count=", esp.Size))
		if out, _ := exec.Command("fsck.vfat", "-nv", copied).CombinedOutput(); !strings.Contains(string(out), "4096 bytes per logical sector") {
			t.Errorf("fsck.vfat says %s", out)
		}
	})
}
