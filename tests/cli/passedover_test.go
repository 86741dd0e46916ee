package cli_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

const script = "#!/bin/sh\ntrue\n"

func TestAHookOrACheckThatIsNotExecutableStopsTheUpgrade(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.AB)
	d.Advance(release(t, "2"))
	for _, path := range []string{"usr/lib/osupgrade/health.d/db", "usr/lib/osupgrade/hooks/first-boot.d/10-migrate", "etc/osupgrade/hooks/pre-arm.d/10-dump"} {
		if r := d.Expect(3, "refused/not-executable", "upgrade", release(t, "3", file{Path: path, Data: script})); !strings.Contains(r.Message, "/"+path) {
			t.Errorf("the refusal does not name %s: %s", path, r.Message)
		}
	}
	d.WantState("*2:good 1:good")

	const checks = "usr/lib/osupgrade/health.d/"
	v3 := release(t, "3",
		file{Path: checks + "README.md", Data: "notes"}, file{Path: checks + "db~", Data: script}, file{Path: checks + "db.rpmsave", Data: script},
		file{Path: checks + "empty"}, file{Path: checks + "off", Link: "/dev/null"}, file{Path: checks + "later", Link: "/var/lib/app/check"},
		file{Path: checks + "lib/common.sh", Data: script}, file{Path: checks + "masked", Data: script}, file{Path: "etc/osupgrade/health.d/masked", Link: "/dev/null"})
	d.Expect(0, "staged/staged", "upgrade", v3, "--stage-only")

	const own = "/deployments/2/etc/osupgrade/health.d"
	d.Mount(partition.Data, func(dir string) {
		testenv.Check(t, os.MkdirAll(dir+own, 0o755))
		testenv.Check(t, os.WriteFile(dir+own+"/mine", []byte(script), 0o644))
	})
	d.Run("upgrade", v3).Want(t, 2, "staged and not armed", "/etc/osupgrade/health.d/mine is not executable")
	d.Run("doctor").Want(t, 1, "/etc/osupgrade/health.d/mine is not executable")
	d.Mount(partition.Data, func(dir string) { testenv.Check(t, os.Chmod(dir+own+"/mine", 0o755)) })
	d.Expect(0, "armed/armed", "upgrade", v3)
}

func TestHooksAndStagesThatAreNotRunAreNamed(t *testing.T) {
	t.Parallel()
	files := []file{
		{Path: "usr/lib/osupgrade/hooks/pre-arm.d/10-dump", Data: script, Mode: 0o755},
		{Path: "usr/lib/osupgrade/hooks/pre-arm.d/20-off", Link: "/dev/null"},
		{Path: "usr/lib/osupgrade/hooks/prearm.d/10-typo", Data: script, Mode: 0o755},
		{Path: "usr/bin/kairos-agent"},
		{Path: "system/oem/10-own.yaml", Data: "stages:\r\n  boot: []\r\n  # before-upgrade: []\r\n  after-upgrade-chroot:\r\n    - commands: [true]\r\n"},
	}
	d := rig.Install(t, release(t, "1", files...), api.AB)
	const stage = "/system/oem/10-own.yaml has steps for after-upgrade-chroot, which"
	v2 := release(t, "2", files...)
	d.Run("upgrade", v2, "--dry-run").Want(t, 0, "pre-arm.d/10-dump is not run")
	if out := d.Run("upgrade", v2).Want(t, 0, "pre-arm.d/10-dump is not run", "hooks/prearm.d is never run", stage); strings.Contains(out.Stderr, "20-off") {
		t.Errorf("a hook that is turned off is named: %v", out)
	}
	d.Run("doctor").Want(t, 0, stage)
}

func TestKernelArgumentsThatAreLostAreShown(t *testing.T) {
	t.Parallel()
	etc := tree(t, "osupgrade/config.yaml", "kernelArgs: [mitigations=off]\n", "osupgrade/config.d/50-own.yaml", "kernelArgs: [quiet]\n")
	d, v2 := rig.Install(t, release(t, "1"), api.AB, "--kernel-arg", "console=ttyS0", "--etc", etc), release(t, "2", file{Path: "usr/lib/bootc/kargs.d/a.toml", Data: `kargs = ["debug"]`})
	const lost = "/etc/osupgrade/config.d/00-install.yaml:4: kernelArgs loses console=ttyS0, since /etc/osupgrade/config.d/50-own.yaml:1"
	d.Run("upgrade", v2, "--dry-run").Want(t, 0, lost, "config.yaml:1: kernelArgs loses mitigations=off", "Removes: the kernel argument console=ttyS0", "Adds: the kernel argument debug")
	d.Run("doctor").Want(t, 0, "kernelArgs loses console=ttyS0")
	if p := d.Want(0, "upgrade", v2, "--dry-run").Preview; !slices.Equal(p.RemovedKernelArgs, []string{"console=ttyS0"}) || !slices.Contains(p.AddedKernelArgs, "debug") {
		t.Errorf("the preview is %+v", p)
	}
}

func TestAnOsupgradeThatWouldSkipTheFirstBootHooksIsNotArmed(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.AB)
	migrate := file{Path: "usr/lib/osupgrade/hooks/first-boot.d/10-migrate", Data: script, Mode: 0o755}
	d.Expect(1, "error/old-init", "upgrade", release(t, "2", shipped, migrate))
	d.WantState("2:staged *1:good")
	newer := shipped
	newer.Data += "\x00osupgrade resets state\x00"
	d.Expect(0, "armed/armed", "upgrade", release(t, "2", newer, migrate))
}
