package cli_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

const nodeConfig = "deployments/1/etc/osupgrade/config.d/50-test.yaml"

func TestLifeOfAnUpgrade(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		v1, image := release(t, "1.9"), testimage.OS("1.10", file{Path: "usr/new", Data: "new"})
		v2 := image.Layout(t)
		d := rig.Install(t, v1, layout)
		d.WantState("*1:good")
		d.Expect(0, "unchanged/up-to-date", "upgrade", v1)
		d.Expect(1, "error/no-rollback-target", "rollback")

		d.Expect(0, "staged/staged", "upgrade", v2, "--stage-only")
		d.WantState("2:staged *1:good")
		d.Expect(1, "error/no-trial", "confirm")
		if r := d.Expect(0, "armed/armed", "upgrade", v2); r.Bytes != nil || r.Digest != image.Digest(t) {
			t.Errorf("arming what is staged gave %+v", r)
		}
		d.Expect(0, "armed/already-armed", "upgrade", v2)
		d.WantState("*2:trial 1:good")

		d.Expect(0, "confirmed/confirmed", "confirm")
		d.Expect(0, "unchanged/already-good", "confirm")
		d.Expect(0, "unchanged/up-to-date", "upgrade", v2)
		d.Expect(3, "refused/downgrade", "upgrade", v1)
		d.WantState("*2:good 1:good")
		d.Run("verify").Want(t, 0)
		d.Run("doctor").Want(t, 0)
		d.Root(2, func(root string) {
			if link, _ := os.Readlink(root + "/usr/bin/osupgrade"); read(t, root+"/usr/new") != "new" || link != "/.osupgrade/osupgrade" {
				t.Errorf("the tree is wrong; osupgrade leads to %q", link)
			}
		})

		d.Expect(0, "rolled-back/rolled-back", "rollback")
		d.Expect(0, "unchanged/already-rolled-back", "rollback")
		d.WantState("2:failed:rolled-back *1:good")
		d.Run("history").Want(t, 0, "installed", "staged", "armed", "confirmed", "refused", "rolled-back")
		d.Run("status").Want(t, 0, "tracking is paused", "To resume: osupgrade upgrade", "taken as unsigned")

		// Neither another name nor another compression gets it back.
		image.Zstd = true
		d.Expect(5, "refused/failed-before", "upgrade", image.Layout(t))
		d.Expect(0, "armed/armed", "upgrade", v2, "--retry")
		d.WantState("*3:trial 1:good")
	})
}

func TestPendingUpgradeIsReplacedOrCancelled(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		v1, v2, v3 := release(t, "1"), release(t, "2"), release(t, "3")
		d := rig.Install(t, v1, layout)
		d.Want(0, "upgrade", v2)
		d.Want(0, "upgrade", v3, "--stage-only")
		d.WantState("3:staged *1:good")
		d.Expect(0, "rolled-back/cancelled", "rollback")
		d.Expect(0, "unchanged/already-rolled-back", "rollback")
		d.WantState("*1:good")
		// A cancel quarantines nothing, and no number comes twice.
		d.Want(0, "upgrade", v3)
		d.WantState("*4:trial 1:good")
		d.Expect(0, "unchanged/pending-cancelled", "upgrade")
		d.WantState("*1:good")
		if d.Status().Tracking.Paused {
			t.Error("an upgrade with no image did not resume tracking")
		}
	})
}

func TestTrackingResumesWhileTheTagIsStillBad(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.AB, "--track", release(t, "2"))
	d.Want(0, "upgrade")
	d.Want(0, "confirm")
	d.Want(0, "rollback")
	d.Run("upgrade").Want(t, 5, "tracking is resumed")
	if d.Status().Tracking.Paused {
		t.Error("tracking is still paused")
	}
}

func TestFixedImageTakesTheBadOnesPlace(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		bad := release(t, "2")
		d := rig.Install(t, release(t, "1"), layout)
		d.Want(0, "upgrade", bad)
		d.SetEnv("tries=1")
		d.WantState("*2:trial 1:good")
		d.SetEnv("tries=0")
		d.WantState("2:failed:no-boot *1:good")
		d.Expect(0, "unchanged/already-rolled-back", "rollback")
		d.Expect(1, "error/no-trial", "confirm")
		d.Expect(5, "refused/failed-before", "upgrade", bad)

		d.Want(0, "upgrade", release(t, "2", file{Path: "usr/fix"}))
		d.WantState("*3:trial 1:good")
		if tries := *d.Status().Find(3).TriesLeft; tries != 2 {
			t.Errorf("the fix has %d tries", tries)
		}
		d.Expect(5, "refused/failed-before", "upgrade", bad)
	})
}

func TestRefusedImageCostsNoGoodDeployment(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		registry := testimage.StartRegistry(t)
		d := rig.Install(t, registry.Push(t, "os:1", testimage.OS("1")), layout, "--tls-verify=false")
		d.Advance(registry.Push(t, "os:2", testimage.OS("2")))
		foreign := testimage.OS("3")
		foreign.Arch = "riscv64"
		for name, phrases := range map[string][]string{
			registry.Push(t, "os:3", testimage.ISOCarrier(8<<20)):                                             {"ISO", "installer.iso"},
			filepath.Join(tree(t, "os.iso", testimage.ISO(1<<20)), "os.iso"):                                  {"ISO"},
			registry.Push(t, "app:3", testimage.Image{Layers: []testimage.Layer{{{Path: "app", Data: "x"}}}}): {"kernel", "systemd"},
			registry.Push(t, "os:4", foreign):                                                                 {"riscv64"},
			registry.Push(t, "os:old", testimage.OS("1")):                                                     {"downgrade"},
			registry.Push(t, "os:1.5", testimage.OS("1.5")):                                                   {"downgrade"},
		} {
			d.Run("upgrade", name).Want(t, 3, phrases...)
			d.WantState("*2:good 1:good")
		}
		d.Run("verify").Want(t, 0)
	})
}

func TestDigestDecidesNotTheVersion(t *testing.T) {
	t.Parallel()
	registry := testimage.StartRegistry(t)
	d := rig.Install(t, registry.Push(t, "os:9", testimage.OS("")), api.AB, "--tls-verify=false")
	// A tag is no version that the guard would trust.
	d.Advance(registry.Push(t, "os:8", testimage.OS("", file{Path: "usr/a"})))
	d.Advance(registry.Push(t, "os:a", testimage.OS("2.0")))
	d.Advance(registry.Push(t, "os:a", testimage.OS("2.0", file{Path: "usr/b"})))
	candidate := registry.Push(t, "os:a", testimage.OS("2.0-rc1"))
	d.Expect(3, "refused/downgrade", "upgrade", candidate)
	d.Expect(0, "armed/armed", "upgrade", candidate, "--allow-downgrade")
}

func TestFullStoreArmsNothing(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		registry := testimage.StartRegistry(t)
		d := rig.Install(t, registry.Push(t, "os:1", testimage.OS("1")), layout, "--tls-verify=false", "--slot-size", "192M")
		d.Advance(registry.Push(t, "os:2", testimage.OS("2")))
		huge := testimage.OS("3")
		for _, name := range strings.Split("abcdefghijkl", "") {
			huge = huge.With(file{Path: "usr/" + name, Data: strings.Repeat(name, 32<<20)})
		}
		d.Expect(1, "error/no-space", "upgrade", registry.Push(t, "os:3", huge))
		d.WantState("*2:good 1:good")
		d.Run("verify").Want(t, 0)
		// The space is free again.
		d.Expect(0, "armed/armed", "upgrade", registry.Push(t, "os:4", testimage.OS("4", file{Path: "usr/a", Data: strings.Repeat("a", 32<<20)})))
	})
}

func TestChangedKernelArgumentsAreATrial(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		v1 := release(t, "1")
		d := rig.Install(t, v1, layout, "--kernel-arg", "console=ttyS0")
		d.Write(partition.Data, nodeConfig, "kernelArgs: [console=ttyS0, nosmt]\npersist: [/opt/cni]\n")
		if r := d.Expect(0, "armed/armed", "upgrade"); r.Bytes.Fetched != 0 {
			t.Errorf("fetched %d bytes of an image that is there", r.Bytes.Fetched)
		}
		d.Root(2, func(root string) {
			if entry := read(t, root+"/.osupgrade/entry"); !strings.Contains(entry, "deployment=2 console=ttyS0 nosmt") || len(names(t, root+"/opt/cni")) != 0 {
				t.Errorf("the entry is %q", entry)
			}
		})
		d.SetEnv("tries=0")
		if status := d.Status(); len(status.Quarantine) != 0 {
			t.Errorf("the good image is in quarantine: %+v", status)
		}
		d.Write(partition.Data, nodeConfig, "kernelArgs: [init=/bin/sh]\n")
		d.Want(2, "upgrade")
		d.Remove(partition.Data, nodeConfig)
		d.Expect(0, "unchanged/up-to-date", "upgrade")
	})
}

func TestRefusalsByName(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.AB)
	selinux := release(t, "3", file{Path: "etc/selinux/config", Data: "SELINUX=enforcing\nSELINUXTYPE=targeted\n"},
		file{Path: "etc/selinux/targeted/policy/policy.33", Data: "policy"})
	d.Run("upgrade", selinux).Want(t, 3, "SELinux", "selinux=0")
	d.Write(partition.Data, nodeConfig, "kernelArgs: [selinux=0]\n")
	d.Want(0, "upgrade", selinux)
}

func TestDryRunChangesNothing(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := rig.Install(t, release(t, "1", file{Path: "etc/motd", Data: "one"}), layout, "--etc", tree(t, "motd", "mine"))
		v2 := testimage.Image{Layers: []testimage.Layer{
			append(testimage.Userland("amd64"), testimage.DebianKernel("amd64", "6.9.0")...),
			{testimage.OSRelease("2"), {Path: "etc/motd", Data: "two"}},
		}}.Layout(t)
		before, err := os.Stat(d.Path)
		testenv.Check(t, err)
		p := d.Expect(0, "dry-run/would-upgrade", "upgrade", v2, "--dry-run").Preview
		if p.FromKernel != testimage.KernelVersion || p.ToKernel != "6.9.0" || p.Fetch == 0 || !slices.Equal(p.Conflicts, []string{"motd"}) {
			t.Errorf("the preview is %+v", p)
		}
		d.Run("upgrade", v2, "--dry-run").Want(t, 0, "1 -> 2", "-> 6.9.0", "/etc/motd", "To fetch")
		for _, command := range []string{"status", "history", "verify", "doctor"} {
			d.Run(command).Want(t, 0)
		}
		if after, _ := os.Stat(d.Path); !after.ModTime().Equal(before.ModTime()) {
			t.Error("the disk was written to")
		}
	})
}

func TestImageCannotForgeOurFiles(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		outside := t.TempDir()
		d := rig.Install(t, release(t, "1"), layout)
		d.Want(0, "upgrade", release(t, "2",
			file{Path: ".osupgrade", Link: outside}, file{Path: ".dockerenv"}, file{Path: "srv", Link: outside + "/srv"},
			file{Path: "usr/bin/osupgrade", Data: "#!/bin/sh\n", Mode: 0o755}))
		d.Root(2, func(root string) {
			if slices.Contains(names(t, root), ".dockerenv") || read(t, root+"/.osupgrade/osupgrade") != read(t, testenv.Binary(t)) {
				t.Error("the image had its way")
			}
		})
		if left := names(t, outside); len(left) > 0 {
			t.Errorf("wrote %v outside the root", left)
		}
		d.Run("verify").Want(t, 0)
	})
}

func TestTheLayoutsFilesystemNeedsADriver(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		onlyExt4 := file{Path: "usr/lib/modules/" + testimage.KernelVersion + "/modules.builtin", Data: "kernel/fs/ext4/ext4.ko\n"}
		d := rig.Install(t, release(t, "1"), layout)
		d.Expect(either(layout, 0, 3), either(layout, "armed/armed", "refused/no-filesystem-driver"), "upgrade", release(t, "2", onlyExt4))
	})
}
