package vm_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
)

func TestChoiceInTheMenu(t *testing.T) {
	tracking := vm.File{Path: "osupgrade/config.d/50-track.yaml", Data: "interval: 5s\nimage: " + vm.RegistryName + "/os/node:2.0.0\n"}
	lab, n, v1 := goodNode(t, vm.Options{Etc: []vm.File{tracking}})
	v2 := lab.Release("2.0.0")
	n.Offline("upgrade")
	bootInto(n, 2)
	n.WantVersion(v2)

	n.Console.Skip()
	n.Send("systemctl reboot")
	n.OpenMenu()
	wantIn(t, n.Console.Text(), "2.0.0 (deployment 2, good)", "1.0.0 (deployment 1, good)")
	n.Console.Send("v\r") // v is GRUB's down arrow
	n.WantBoots(1)
	n.WaitUp()
	n.Eventually(`systemctl show --property StatusText osupgrade | grep -q "chosen in GRUB's menu"`)
	if s := n.Status(); s.Booted != 1 || s.Next != 2 || s.Deployment(2).State != "good" {
		t.Fatalf("a choice in the menu is for one boot: %+v", s)
	}
	n.Run("osupgrade rollback")
	n.WantVersion(v1)
}

// With init=/bin/sh there is no systemd, no D-Bus and no data, and early boot has not run.
func TestRecoveryFromABareShell(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout string) {
		lab, n, _ := goodNode(t, vm.Options{Layout: layout})
		n.Upgrade(lab.Release("2.0.0"))
		n.Offline("confirm")

		n.PowerOn()
		n.OpenMenu()
		const down, end, left, boot = "\x0e", "\x05", "\x02", "\x18"
		n.Console.Send("e" + down + down + end + left + "init=/bin/sh" + boot)
		n.Console.Expect(`job control turned off`)
		for _, step := range []struct{ command, want string }{
			{"status", "2.0.0 (deployment 2, good)"},
			{"repair", "there is nothing to repair"},
			{"rollback", "1.0.0 (deployment 1) boots next"},
		} {
			n.Console.Send("/.osupgrade/osupgrade " + step.command + "; echo exit=$?\n")
			said := n.Console.Expect(`(?s)(.*)exit=(\d+)`)
			if wantIn(t, said[1], step.want); said[2] != "0" {
				t.Fatalf("%s failed", step.command)
			}
		}
		n.PowerCut()
		if s := n.Status(); s.Next != 1 || s.Deployment(2).Reason != "rolled-back" {
			t.Fatalf("the rollback did not reach the disk: %+v", s)
		}
	})
}
