package container_test

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/container"
)

func TestTheContainerHasNothingOfTheHost(t *testing.T) {
	_, n, _ := goodNode(t, container.Options{})
	n.Boot(1)
	n.WantOutput("echo /dev/* /sys/*", "/dev/null /dev/random /dev/shm /dev/urandom /dev/vda /dev/vda1 /dev/vda2 /dev/vda3 /dev/vda4 /dev/vda5 /dev/vda6 /dev/zero /sys/block /sys/dev /sys/devices")
	n.WantOutput("stat -f -c %T /proc/sys /sys /dev /run; findmnt -no VFS-OPTIONS /proc | cut -d, -f1; grep -c : /proc/net/route; :", "tmpfs\ntmpfs\ntmpfs\ntmpfs\nro\n0")
	// CAP_SYS_BOOT is bit 22.
	n.WantOutput("for set in CapPrm CapBnd; do echo $((0x$(grep $set /proc/1/status | cut -f2) >> 22 & 1)); done", "0\n0")
}

var complaint = regexp.MustCompile("level=(warning|error)")

func TestAGoodBoot(t *testing.T) {
	t.Parallel()
	for _, layout := range []api.Layout{"ab", "snapshot"} {
		t.Run(string(layout), func(t *testing.T) {
			_, n, _ := goodNode(t, container.Options{Layout: layout})
			n.Boot(1)
			for line := range strings.Lines(n.Console()) {
				// To grow ext4 takes CAP_SYS_RESOURCE, which root may lack on the host.
				if complaint.MatchString(line) && !strings.Contains(line, "resize the filesystem on /dev/vda6: operation not permitted") {
					t.Errorf("init complains: %s", line)
				}
			}
			n.WantOutput("for dir in /etc /var /home /root /srv /opt /usr/local; do findmnt -no SOURCE $dir; done",
				"/dev/vda6[/deployments/1/etc]\n/dev/vda6[/state/var]\n/dev/vda6[/state/home]\n/dev/vda6[/state/root]\n"+
					"/dev/vda6[/state/srv]\n/dev/vda6[/state/opt]\n/dev/vda6[/state/usr/local]")
			n.WantOutput("stat -f -c %T /tmp /mnt; stat -c %a /tmp /run/osupgrade/data", "tmpfs\ntmpfs\n1777\n700")
			n.WantExit(1, "touch /usr/written")
			n.WantOutput("cd /run/systemd/system; ls -d *.wants/*; find systemd-remount-fs.service -printf %l",
				"basic.target.wants/osupgrade-confirm.service\nmulti-user.target.wants/osupgrade-host-keys.service\nmulti-user.target.wants/osupgrade.service\n/dev/null")
			n.Run("cat /run/systemd/system/systemd-soft-reboot.service.d/*", "SuccessAction=reboot-force")
			n.WantExit(1, guardRuns+" || test -e /run/osupgrade/trial || test -e /run/sysctl.d")
		})
	}
}

// waitsForReady keeps a trial from its confirmation until /run/ready exists.
var waitsForReady = container.Script("usr/lib/osupgrade/health.d/ready", "test -e /run/ready")

func TestATrialIsGuardedUntilItIsConfirmed(t *testing.T) {
	lab, n, _ := goodNode(t, container.Options{})
	v2 := lab.Release("2", waitsForReady, file{Path: "etc/sysctl.d/panic.conf", Data: "kernel.panic = 10\n"})
	n.Boot(n.Upgrade(v2))
	const lockupSettings = "cd /proc/sys/kernel; grep -h . panic softlockup_panic hardlockup_panic"
	const guards = "/run/osupgrade/trial /run/systemd/system.conf.d/10-osupgrade-trial.conf /run/sysctl.d/zz-osupgrade-trial.conf"
	n.Run(guardRuns + " && ls " + guards + " /run/systemd/system/emergency.target.wants/osupgrade-emergency.service")
	n.WantOutput(lockupSettings, "5\n1\n1")
	// kdump's kernel must not get the early guard.
	n.Run("grep rdinit= /proc/cmdline && grep osupgrade.trial /run/osupgrade/cmdline && ! grep rdinit= /run/osupgrade/cmdline")
	n.Run("cat /run/systemd/system/kdump.service.d/*", "BindReadOnlyPaths=/run/osupgrade/cmdline:/proc/cmdline")

	n.Run("touch /run/ready")
	n.WantVersion(v2)
	n.WantExit(1, guardRuns)
	n.WantOutput("ls "+guards+"; "+lockupSettings, "10\n0\n0")
}

func TestTheGuardEndsATrialThatHangs(t *testing.T) {
	lab, n, v1 := goodNode(t, container.Options{})
	n.Upgrade(lab.Release("2"))
	n.Hangs = true
	n.PowerOn(2)
	n.PassDeadline()
	n.WantReboot()

	n.Hangs = false
	n.Boot(1)
	n.WantVersion(v1)
	n.WantFailed(2, "no-boot")
	n.Run("osupgrade history", "the boot had not finished at health.timeout")
}

func TestTheGuardLeavesTheRebootToWhoeverRolledTheTrialBack(t *testing.T) {
	lab, n, _ := goodNode(t, container.Options{})
	n.Upgrade(lab.Release("2"))
	n.Hangs = true
	n.PowerOn(2)
	n.Run("osupgrade rollback")
	n.PassDeadline()
	n.Eventually("! " + guardRuns)
	n.WantFailed(2, "rolled-back")
	if strings.Contains(n.Console(), "falling back") {
		t.Error("the guard has asked for a reboot")
	}
}

func TestAFailedCheckFallsBack(t *testing.T) {
	lab, n, v1 := goodNode(t, container.Options{})
	n.Upgrade(lab.Release("2", container.Script("usr/lib/osupgrade/health.d/database", "echo the database is down; exit 1"),
		file{Path: "etc/osupgrade/config.d/50-health.yaml", Data: "health: {timeout: 1s}\n"}))
	wantFallback(n, v1, "checks", "the database is down")
}

// The power may go after the failure is recorded, and before GRUB's list is changed.
func TestATrialThatHasFailedGetsNoSecondTry(t *testing.T) {
	lab, n, v1 := goodNode(t, container.Options{})
	n.Upgrade(lab.Release("2", container.Script(hooks+"first-boot.d/migrate", "echo ran >>/var/runs; exit 1")))
	n.PowerOn(2)
	n.WantReboot()
	n.Disk.SetEnv("trial=2", "tries=1")
	wantFallback(n, v1, "checks")
	wantOnConsole(t, n, "it has failed before")
	n.WantOutput("cat /var/runs", "ran")
}

func TestATrialOnTheRootOfAnotherDeploymentIsGivenUp(t *testing.T) {
	lab, n, v1 := goodNode(t, container.Options{})
	n.Upgrade(lab.Release("2"))
	n.Disk.Root(2, func(root string) {
		path := root + "/.osupgrade/deployment.json"
		info, err := os.ReadFile(path)
		testenv.Check(t, errors.Join(err, os.WriteFile(path, regexp.MustCompile(`"id": ?2`).ReplaceAll(info, []byte(`"id":7`)), 0o644)))
	})
	n.Boot(2, 1)
	wantOnConsole(t, n, "giving up the trial of deployment 2 (no-boot): GRUB started deployment 2, but the root filesystem is deployment 7")
	n.WantVersion(v1)
}

// systemd would take a mount of ours for the disk that was asked for.
func TestInitLeavesMountPointsFreeForTheNodesDisks(t *testing.T) {
	lab, n, _ := goodNode(t, container.Options{Etc: []file{
		{Path: "fstab", Data: "LABEL=by-fstab /tmp ext4 defaults 0 0\n"},
		{Path: "systemd/system/srv.mount", Data: "[Mount]\nWhat=LABEL=by-unit\nWhere=/srv\n"},
		{Path: "systemd/system/local-fs.target.wants/srv.mount", Link: "/etc/systemd/system/srv.mount"},
	}})
	const units = "usr/lib/systemd/system/"
	n.Boot(n.Upgrade(lab.Release("2",
		file{Path: units + "mnt.mount", Data: "[Mount]\nWhat=LABEL=by-image\nWhere=/mnt\n"}, file{Path: units + "local-fs.target.wants/mnt.mount", Link: "../mnt.mount"},
		// An image's line may describe the machine that built it, and must not cost the node its homes.
		file{Path: units + "home.mount", Data: "[Mount]\nWhat=/dev/sda3\nWhere=/home\n"}, file{Path: units + "local-fs.target.wants/home.mount", Link: "../home.mount"})))
	n.WantOutput("for dir in /srv /tmp /mnt /home; do findmnt -no TARGET $dir; done", "/home")
}

func TestThePackageDatabaseIsTheImagesButAlternativesAreTheNodes(t *testing.T) {
	lab := newLab(t)
	n := lab.Install(lab.Release("1",
		file{Path: "var/lib/dpkg/status", Data: "dpkg\n"}, file{Path: "var/lib/dpkg/alternatives/awk"}, file{Path: "usr/share/man/man1/awk.1"},
		file{Path: "usr/lib/sysimage/rpm/db", Data: "rpm\n"}, file{Path: "var/lib/rpm", Link: "../../usr/lib/sysimage/rpm"}), container.Options{})
	n.Boot(1)
	n.WantOutput("cat /var/lib/dpkg/status /var/lib/rpm/db", "dpkg\nrpm")
	n.WantExit(1, "touch /var/lib/dpkg/status")
	n.Run("echo mine >/var/lib/dpkg/alternatives/awk && ln -s awk.1 /usr/share/man/man1/nawk.1")
	n.Boot(1)
	n.WantOutput("cat /var/lib/dpkg/alternatives/awk; ls /usr/share/man/man1", "mine\nawk.1")
}

func TestTheImagesOwnCopyOfAUnitIsUsed(t *testing.T) {
	lab := newLab(t)
	n := lab.Install(lab.Release("1", file{Path: "usr/lib/systemd/system/osupgrade.service", Data: "the image's"}), container.Options{})
	n.Boot(1)
	n.WantOutput("cd /run/systemd/system; test ! -e osupgrade.service && cat multi-user.target.wants/osupgrade.service", "the image's")
}

func TestAFileWithInputsFromBothSidesIsMadeAgain(t *testing.T) {
	lab := newLab(t)
	release := func(version string) container.Release {
		return lab.Release(version, container.Script("usr/sbin/ldconfig", "cat /etc/ld.so.conf.d/* >/etc/ld.so.cache"), container.Script("usr/bin/sync", ":"),
			file{Path: "etc/ld.so.conf.d/image.conf", Data: "/usr/lib/" + version + "\n"}, file{Path: "etc/ld.so.cache", Data: "/usr/lib/" + version + "\n"})
	}
	n := lab.Install(release("1"), container.Options{})
	n.Boot(1)
	n.Run("echo /opt/mine >/etc/ld.so.conf.d/mine.conf; ldconfig")
	n.Boot(n.Upgrade(release("2")))
	n.WantOutput("cat /etc/ld.so.cache", "/usr/lib/2\n/opt/mine")
	n.Boot(2)
	n.WantExit(1, "test -e /run/systemd/system/osupgrade-regenerate.service")
}

func TestEachCopyOfADiskMakesItsOwnIdentity(t *testing.T) {
	lab := newLab(t)
	leftByAPowerCut := file{Path: "ssh/ssh_host_rsa_key", Mode: 0o600}
	n := lab.Install(lab.Release("1", file{Path: "etc/iscsi/initiatorname.iscsi", Data: "InitiatorName=built\n"}), container.Options{Etc: []file{leftByAPowerCut}})
	const identity = "cat /etc/machine-id /etc/iscsi/initiatorname.iscsi; uname -n"
	other := n.CopyDisk()
	n.Boot(1)
	n.WantExit(1, "test -e /etc/ssh/ssh_host_rsa_key")
	first := n.Run(identity)
	n.Boot(1)
	n.WantOutput(identity, first)

	n.PowerCut()
	n.Disk.Path = other
	n.Boot(1)
	for line := range strings.Lines(n.Run(identity)) {
		if strings.Contains(first, line) || len(line) < len("node-01234567") {
			t.Errorf("not an identity of its own: %q", line)
		}
	}
}
