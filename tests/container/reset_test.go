package container_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/tests/container"
)

// usedNode runs deployment 2, and has state of its own. Its one health check passes once /etc/osupgrade/fit exists.
func usedNode(t *testing.T, o container.Options, files ...file) (n *container.Node, machineID string) {
	lab := newLab(t)
	files = append(files, file{Path: "var/lib/app/seed", Data: "image\n"}, container.Script("usr/lib/osupgrade/health.d/fit", "test -e /etc/osupgrade/fit"))
	o.Etc = []file{{Path: "seeded", Data: "seeded\n"}}
	n = lab.Install(lab.Release("1", files...), o)
	n.Disk.Advance(lab.Release("2", files...).Name)
	n.Boot(2)
	n.Run("useradd -m me && mkdir /var/lib/db && echo mine | tee /etc/mine /var/lib/app/seed /var/lib/db/rows /home/me/secret")
	return n, n.Run("cat /etc/machine-id")
}

func wantFreshState(n *container.Node, oldID string) {
	n.WantOutput("cat /etc/seeded /var/lib/app/seed /var/lib/db/rows; ls /home", "seeded\nimage\nmine")
	n.WantExit(1, "test -e /etc/mine || id me || grep "+oldID+" /etc/machine-id")
}

func TestAResetSurvivesAPowerCutAndAFallback(t *testing.T) {
	n, oldID := usedNode(t, container.Options{})
	n.Send("osupgrade reset --keep /var/lib/db --yes --reboot")
	n.WantReboot()
	n.Boot(2)
	wantFreshState(n, oldID)
	n.Run("osupgrade status; cat /run/osupgrade/data/reset/trial/state/home/me/secret", "the fresh state is on trial", "mine")
	n.Run(guardRuns)
	newID := n.Run("touch /etc/late; cat /etc/machine-id")
	n.PowerCut()

	n.Boot(2)
	n.Run("mkdir -p /etc/osupgrade; touch /etc/osupgrade/fit")
	n.AwaitUnits()
	wantFreshState(n, oldID)
	n.WantOutput("ls /etc/late; ls /run/osupgrade/data/reset; grep -rl "+oldID+" /run/osupgrade/data; find /run/osupgrade/data -name secret", "/etc/late")
	n.Run("osupgrade history", "the old state is given up")
	n.WantExit(1, guardRuns)

	t.Log("the older deployment is the same, fresh machine")
	n.PowerCut()
	n.Disk.Want(0, "rollback")
	n.Boot(1)
	wantFreshState(n, oldID)
	n.WantOutput("cat /etc/machine-id", newID)
}

func TestAResetThatDoesNotComeUpIsUndone(t *testing.T) {
	t.Parallel()
	for name, story := range map[string]struct {
		hangs bool
		why   string
	}{
		"a check fails":  {false, "the check fit still failed"},
		"the boot hangs": {true, "had not finished"},
	} {
		t.Run(name, func(t *testing.T) {
			n, oldID := usedNode(t, container.Options{Layout: "snapshot"}, file{Path: "etc/osupgrade/config.d/50-health.yaml", Data: "health: {timeout: 1s}\n"})
			n.Run("osupgrade reset --keep /var/lib/db --yes")
			n.PowerCut()
			n.Hangs = story.hangs
			if n.PowerOn(2); story.hangs {
				n.PassDeadline()
			}
			n.WantReboot()

			n.Hangs = false
			n.Boot(2)
			n.WantOutput("cat /etc/machine-id /etc/mine /var/lib/app/seed /var/lib/db/rows /home/me/secret", oldID+"\nmine\nmine\nmine\nmine")
			n.Run("osupgrade history; ls /run/osupgrade/data/reset", "not-reset", story.why, "failed")
		})
	}
}
