package cli_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// attach gives a loop device for a file, until the test ends.
func attach(t *testing.T, args ...string) string {
	device := strings.TrimSpace(testenv.Run(t, "losetup", append([]string{"--find", "--show"}, args...)...))
	t.Cleanup(func() { testenv.Run(t, "losetup", "--detach", device) })
	return device
}

func TestOtherToolsAcceptTheDisk(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := rig.Install(t, release(t, "1"), layout)
		if out := testenv.Run(t, "sgdisk", "--verify", d.Path); !strings.Contains(out, "No problems found") {
			t.Error(out)
		}
		checks := map[partition.Name][]string{
			partition.ESP: {"fsck.vfat", "-n"}, partition.Boot: {"e2fsck", "-fn"}, partition.Data: {"e2fsck", "-fn"},
			either(layout, partition.RootA, partition.Pool): either(layout, []string{"e2fsck", "-fn"}, []string{"btrfs", "check"}),
		}
		for name, check := range checks {
			p := d.Partition(name)
			testenv.Run(t, check[0], check[1], attach(t, "-r", "-o", fmt.Sprint(p.Start), "--sizelimit", fmt.Sprint(p.Size), d.Path))
		}
	})
}

func TestInstallSeedsTheNodeButNotItsIdentity(t *testing.T) {
	t.Parallel()
	v1 := release(t, "1", file{Path: "etc/machine-id", Data: strings.Repeat("a", 32)}, file{Path: "etc/ssh/ssh_host_rsa_key", Data: "shared"})
	d := rig.Install(t, v1, api.AB, "--etc", tree(t, "hostname", "node7\n"), "--kernel-arg", "console=ttyS0,115200", "--track", "registry.example/os:stable")
	d.Mount(partition.Data, func(dir string) {
		etc := dir + "/deployments/1/etc"
		settings := read(t, etc+"/osupgrade/config.d/00-install.yaml")
		if !strings.Contains(settings, "registry.example/os:stable") || !strings.Contains(settings, "console=ttyS0,115200") || read(t, etc+"/hostname") != "node7\n" {
			t.Errorf("the settings are:\n%s", settings)
		}
		if _, err := os.Stat(etc + "/machine-id"); err == nil || len(names(t, etc+"/ssh")) > 0 {
			t.Error("the node has the image's identity")
		}
	})
}

func TestInstallLosesNothing(t *testing.T) {
	t.Parallel()
	v1, junk := release(t, "1"), testimage.OS("1").Without("usr/lib/systemd/systemd").Layout(t)
	d := rig.NewDisk(t)
	for _, wrong := range [][]string{
		{"--size", "300M"}, {"--size", "lots"}, {"--layout", "zfs"}, {"--slot-size", "100"}, {"--slot-size", "9G"},
		{"--kernel-arg", "a b"}, {"--kernel-arg", "rd.luks.uuid=1"}, {"--etc", "/nonexistent"}, {"--key", "/nonexistent"},
	} {
		d.Want(2, append([]string{"install", v1}, wrong...)...)
	}
	d.Want(3, "install", junk)
	if _, err := os.Stat(d.Path); err == nil {
		t.Fatal("a failed installation left its file behind")
	}

	testenv.Run(t, "mke2fs", "-q", "-t", "ext4", "-d", tree(t, "precious", "data"), d.Path, "2G")
	d.Expect(1, "error/not-installed", "upgrade", v1)
	d.Expect(2, "error/disk-not-empty", "install", v1)
	d.Want(3, "install", junk, "--yes")
	dir := t.TempDir()
	testenv.Run(t, "mount", "-o", "loop", d.Path, dir)
	mounted, content := d.Run("install", v1, "--yes"), read(t, dir+"/precious")
	testenv.Run(t, "umount", dir)
	if mounted.Want(t, 1, "in use"); content != "data" {
		t.Errorf("the disk has %q", content)
	}
	d.Expect(0, "installed/installed", "install", v1, "--yes")
}

func TestBlockDevices(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"plain": nil, "partitioned": {"--partscan"}, "4k sectors": {"--partscan", "--sector-size", "4096"}} {
		t.Run(name, func(t *testing.T) {
			file := rig.NewDisk(t)
			testenv.Run(t, "truncate", "--size", "2G", file.Path)
			device := attach(t, append(args, file.Path)...)
			on := func(args ...string) rig.Output { return rig.Run(t, append(args, "--disk", device)...) }
			on("install", release(t, "1")).Want(t, 0)
			on("upgrade", release(t, "2")).Want(t, 0, "armed")
			on("verify").Want(t, 0)
			on("doctor").Want(t, 0)
			if _, err := os.Stat(device + "p6"); err != nil {
				return
			}
			rig.Run(t, "status", "--disk", device+"p6").Want(t, 2, "name the whole disk")
			dir := t.TempDir()
			testenv.Run(t, "mount", device+"p6", dir)
			defer testenv.Run(t, "umount", dir)
			on("install", release(t, "1"), "--yes").Want(t, 1, "mounted")
		})
	}
}

func TestRefusesAHostThatItDidNotBoot(t *testing.T) {
	t.Parallel()
	if strings.Contains(read(t, "/proc/cmdline"), "osupgrade.deployment=") {
		testenv.Missing(t, "a host that is no osupgrade node")
	}
	for _, command := range []string{"status", "history", "check", "upgrade", "confirm", "rollback", "verify", "doctor", "repair", "prune", "diff", "usr-overlay"} {
		rig.Run(t, command).Want(t, 2, "did not boot this machine", "--disk")
	}
}

func TestWrongUsageIsExitTwoInJSON(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{
		{"nonsense"}, {"upgrade", "--nonsense"}, {"install", "x"}, {"inspect"}, {"upgrade", "--disk", ""}, {"upgrade", ""},
		{"inspect", "x", "--key", ""}, {"rollback", "--to", "0"}, {"upgrade", "--reboot", "--disk", "x"}, {"status", "--disk", "/nonexistent"},
	} {
		if r := rig.Decode[api.Result](t, rig.Run(t, append(args, "--json")...).Want(t, 2)); r.Outcome != "error" || r.Reason == "" || r.Message == "" {
			t.Errorf("%q gave %+v", args, r)
		}
	}
}

func TestOutputFitsASerialLineAndIsOnlyText(t *testing.T) {
	t.Parallel()
	hostile := file{Path: "usr/lib/os-release", Data: "ID=test\nIMAGE_VERSION='\x1b[2J\a" + strings.Repeat("long", 40) + "'\n"}
	d := rig.Install(t, release(t, "1"), api.AB, "--track", "registry.example/"+strings.Repeat("deep/", 30)+"os:stable")
	d.Want(0, "upgrade", release(t, "2", hostile))
	d.SetEnv("tries=0")
	for _, command := range []string{"status", "history", "doctor", "verify"} {
		for line := range strings.Lines(d.Run(command).Want(t, 0).Stdout) {
			// A path that is longer than a line stays whole, so that it can be pasted.
			if len(line) > 80 && strings.TrimSpace(line) != d.Path || strings.ContainsAny(line, "\x1b\a") {
				t.Errorf("%s printed %q", command, line)
			}
		}
	}
}

func TestProgressIsABarOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	v1 := release(t, "1", file{Path: "usr/big", Data: testimage.Noise(1, 1<<20)})
	if piped := rig.Run(t, "inspect", v1).Want(t, 0, "Bootable: yes", "read 1.0 MiB of 1.0 MiB"); strings.ContainsAny(piped.Stderr, "\x1b\r") {
		t.Errorf("a pipe got %q", piped.Stderr)
	}
	shown := testenv.Run(t, "env", "TERM=vt220", "script", "-qec", "stty cols 80 rows 24; "+testenv.Binary(t)+" inspect "+v1, "/dev/null")
	if !strings.Contains(shown, "layers [====") {
		t.Errorf("a terminal got %q", shown)
	}
}
