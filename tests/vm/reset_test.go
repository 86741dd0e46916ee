package vm_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// usedNode runs deployment 2, and has state of its own. Its one health check passes once /etc/osupgrade/fit exists.
func usedNode(t *testing.T, root debian.Recipe, o vm.Options, files ...vm.File) (n *vm.Node, machineID string) {
	vm.Long(t)
	lab := vm.NewLab(t, root)
	files = append(files, vm.File{Path: "var/lib/app/seed", Data: "image\n"}, vm.Script("usr/lib/osupgrade/health.d/fit", "test -e /etc/osupgrade/fit"))
	o.Etc = []vm.File{{Path: "seeded", Data: "seeded\n"}}
	n = lab.Install(lab.Release("1", files...), o)
	n.Upgrade(lab.Release("2", files...))
	n.Offline("confirm")
	n.Boot()
	n.Run("useradd -m me; mkdir /var/lib/db; echo mine | tee /etc/mine /var/lib/app/seed /var/lib/db/rows /home/me/secret")
	return n, n.Run("cat /etc/machine-id")
}

func wantFreshState(n *vm.Node, oldID string) {
	n.WantOutput("cat /etc/seeded /var/lib/app/seed /var/lib/db/rows; ls /home", "seeded\nimage\nmine")
	n.WantExit(1, "test -e /etc/mine || id me || grep "+oldID+" /etc/machine-id")
}

const resetHasEnded = "! test -d /sys/fs/cgroup/system.slice/osupgrade-reset.service"

func TestAResetSurvivesAPowerCutAndAFallback(t *testing.T) {
	n, oldID := usedNode(t, debian.Small, vm.Options{})
	n.Console.Skip()
	n.Send("osupgrade reset --keep /var/lib/db --yes --reboot")
	n.WaitUp()
	wantFreshState(n, oldID)
	wantIn(t, n.Run("osupgrade status; cat /run/osupgrade/data/reset/trial/state/home/me/secret"), "the fresh state is on trial", "mine")
	newID := n.Run("touch /etc/late; sync; cat /etc/machine-id")
	n.PowerCut()

	n.Boot()
	n.Run("touch /etc/osupgrade/fit")
	n.Eventually(resetHasEnded)
	wantFreshState(n, oldID)
	n.WantOutput("ls /etc/late /run/osupgrade/data/reset/ | head -1; grep -rl "+oldID+" /run/osupgrade/data; find /run/osupgrade/data -name secret", "/etc/late")
	wantIn(t, n.Run("osupgrade history"), "the old state is given up")
	n.WantExit(1, "grep -qs osupgrade-trial-guar[d] /proc/[0-9]*/cmdline")

	t.Log("the older deployment is the same, fresh machine")
	n.Run("sync")
	n.PowerCut()
	n.Offline("rollback")
	bootInto(n, 1)
	wantFreshState(n, oldID)
	n.WantOutput("cat /etc/machine-id; systemctl is-system-running", newID+"\nrunning")
}

func TestAResetThatDoesNotComeUpIsUndone(t *testing.T) {
	for name, story := range map[string]struct {
		files        []vm.File
		timeout, why string
	}{
		"a check fails": {nil, "90s", "the check fit still failed"},
		"the boot hangs": {vm.Unit("hang.service", "sysinit.target",
			"[Unit]\nDefaultDependencies=no\nBefore=sysinit.target\nConditionPathExists=!/etc/mine\nConditionPathExists=/var/lib/db\n[Service]\nType=oneshot\nExecStart=sleep infinity\n"), "20s", "had not finished"},
	} {
		t.Run(name, func(t *testing.T) {
			n, oldID := usedNode(t, debian.Small, vm.Options{Layout: "snapshot"}, append(story.files, vm.File{Path: impatient.Path, Data: "health: {timeout: " + story.timeout + "}\n"})...)
			n.Run("osupgrade reset --keep /var/lib/db --yes")
			rebootInto(n, 2, 2)
			n.WantOutput("cat /etc/machine-id /etc/mine /var/lib/app/seed /var/lib/db/rows /home/me/secret", oldID+"\nmine\nmine\nmine\nmine")
			wantIn(t, n.Run("osupgrade history; ls /run/osupgrade/data/reset"), "not-reset", story.why, "failed")
		})
	}
}

func TestAResetOfAnEnforcingNode(t *testing.T) {
	n, oldID := usedNode(t, debian.SELinux, vm.Options{WithoutArgs: []string{"audit=0"}}, enforcing)
	n.Run("touch /etc/osupgrade/fit; restorecon /etc/osupgrade/fit; osupgrade reset --keep /var/lib/db --yes")
	n.Reboot()
	n.Eventually(resetHasEnded)
	wantFreshState(n, oldID)
	n.WantOutput("ls /run/osupgrade/data/reset; getenforce; restorecon -nvR /etc /home /root /srv /var/lib/app /var/lib/db 2>&1 | cat", "Enforcing")
}
