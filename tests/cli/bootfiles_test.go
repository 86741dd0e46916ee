package cli_test

import (
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func TestANewerKernelThatCannotBootIsNotPassedOver(t *testing.T) {
	t.Parallel()
	const version = "6.2.0-1-test"
	newer := testimage.DebianKernel(runtime.GOARCH, version)
	kernel, initramfs, modules := newer[0], newer[1], newer[2]
	rig.Run(t, "inspect", release(t, "1", kernel, modules)).Want(t, 3, version, "initramfs", "link /boot/vmlinuz to")
	rig.Run(t, "inspect", release(t, "1", kernel, initramfs)).Want(t, 3, version, "modules")
	chosen := file{Path: "boot/vmlinuz", Link: "vmlinuz-" + testimage.KernelVersion}
	rig.Run(t, "inspect", release(t, "1", kernel, modules, chosen)).Want(t, 0, testimage.KernelVersion)
}

// Every release's grub.cfg loads /.osupgrade/initrd and no other, so all must be in that file.
func TestMicrocodeComesFirstInWhatGRUBLoads(t *testing.T) {
	t.Parallel()
	intel, amd := testimage.Cpio("kernel/x86/microcode/GenuineIntel.bin"), testimage.Cpio("kernel/x86/microcode/AuthenticAMD.bin")
	microcode := []file{
		shipped, {Path: "boot/intel-ucode.img", Data: intel + "\x00"}, {Path: "boot/microcode.cpio"}, {Path: "boot/amd-uc.img", Link: "nowhere"},
		{Path: "boot/amd-ucode.img", Link: "/usr/lib/amd.cpio"}, {Path: "usr/lib/amd.cpio", Data: amd},
	}
	d := rig.Install(t, release(t, "1", microcode...), api.Snapshots)
	d.Advance(release(t, "2", append(microcode, file{Path: "usr/bin/kairos-agent"}, file{Path: "system/oem", Dir: true})...))
	for id := 1; id <= 2; id++ {
		d.Root(id, func(root string) {
			loaded := read(t, root+"/.osupgrade/initrd")
			second, family := strings.Index(loaded, amd), strings.Index(loaded, "immucore")
			if !strings.HasPrefix(loaded, intel) || second < 0 || second%4 != 0 || (family > second) != (id == 2) ||
				!strings.HasSuffix(loaded, testimage.Initramfs(testimage.KernelVersion)) {
				t.Errorf("deployment %d loads %q", id, strings.ReplaceAll(loaded, "\x00", ""))
			}
		})
	}
	if view := d.GRUBView(); !view.Entries[1].Loads || !view.Entries[2].Loads {
		t.Errorf("GRUB sees %+v", view)
	}
	d.Run("verify").Want(t, 0)
}

func TestEveryUserCanEnterTheRoot(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := rig.Install(t, release(t, "1", shipped, file{Path: ".", Dir: true, Mode: 0o700}), layout)
		d.Advance(release(t, "2", shipped, file{Path: ".", Dir: true, Mode: 0o1777, UID: 1000, GID: 1000}))
		for id := 1; id <= 2; id++ {
			d.Root(id, func(root string) {
				info, err := os.Stat(root)
				testenv.Check(t, err)
				if st := info.Sys().(*syscall.Stat_t); st.Mode&0o7777 != 0o755 || st.Uid != 0 || st.Gid != 0 {
					t.Errorf("the root of deployment %d has mode %o and owner %d:%d", id, st.Mode, st.Uid, st.Gid)
				}
			})
		}
		d.Run("verify").Want(t, 0)
	})
}

func TestAnOlderReleaseOfTheDistributionIsADowngrade(t *testing.T) {
	t.Parallel()
	image := func(osRelease string) string {
		return release(t, "", shipped, file{Path: "usr/lib/os-release", Data: osRelease})
	}
	d := rig.Install(t, image("ID=debian\nVERSION_ID=\"13\"\nIMAGE_VERSION=1\n"), api.AB)
	for _, older := range []string{"ID=debian\nVERSION_ID=9\n", "ID=debian\r\nVERSION_ID=\"12\"\r\nIMAGE_VERSION=2\r\n"} {
		d.Expect(3, "refused/downgrade", "upgrade", image(older), "--dry-run")
		d.Run("upgrade", image(older)).Want(t, 3, "debian 13", "--allow-downgrade")
	}
	for _, other := range []string{"ID=alma\nVERSION_ID=9\n", "ID=debian\n", "ID=debian\nVERSION_ID=13.1\n"} {
		d.Want(0, "upgrade", image(other), "--dry-run")
	}
	d.Expect(0, "armed/armed", "upgrade", image("ID=debian\nVERSION_ID=12\n"), "--allow-downgrade")
}
