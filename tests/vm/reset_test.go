package vm_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

const resetHasEnded = "! test -d /sys/fs/cgroup/system.slice/osupgrade-reset.service"

// tests/container has what a reset keeps and deletes, and each way in which it ends.
func TestTheOlderDeploymentRunsOnTheFreshStateOfAReset(t *testing.T) {
	lab, n, _ := goodNode(t, vm.Options{})
	n.Upgrade(lab.Release("2.0.0"))
	n.Offline("confirm")
	n.Offline("reset", "--yes")
	bootInto(n, 2)
	n.Eventually(resetHasEnded)
	wantIn(t, n.Run("osupgrade history"), "the old state is given up")
	n.Run("osupgrade rollback")
	rebootInto(n, 1)
	n.WantOutput("systemctl is-system-running", "running")
}

func TestAResetOfAnEnforcingNode(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.SELinux)
	files := []vm.File{enforcing, {Path: "var/lib/app/seed", Data: "image\n"}, vm.Script("usr/lib/osupgrade/health.d/fit", "test -e /etc/osupgrade/fit")}
	n := lab.Install(lab.Release("1", files...), vm.Options{WithoutArgs: []string{"audit=0"}, Etc: []vm.File{{Path: "seeded", Data: "seeded\n"}}})
	n.Upgrade(lab.Release("2", files...))
	n.Offline("confirm")
	n.Boot()
	n.Run("useradd -m me; mkdir /var/lib/db; echo mine | tee /etc/mine /var/lib/app/seed /var/lib/db/rows /home/me/secret")
	oldID := n.Run("cat /etc/machine-id")
	n.Run("touch /etc/osupgrade/fit; restorecon /etc/osupgrade/fit; osupgrade reset --keep /var/lib/db --yes")
	n.Reboot()
	n.Eventually(resetHasEnded)
	n.WantOutput("cat /etc/seeded /var/lib/app/seed /var/lib/db/rows; ls /home", "seeded\nimage\nmine")
	n.WantExit(1, "test -e /etc/mine || id me || grep "+oldID+" /etc/machine-id")
	n.WantOutput("ls /run/osupgrade/data/reset; getenforce; restorecon -nvR /etc /home /root /srv /var/lib/app /var/lib/db 2>&1 | cat", "Enforcing")
}
