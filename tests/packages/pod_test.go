package packages_test

import (
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// inPod runs the job with the host at another path, in a mount namespace that
// hides the host's /run, and with no capability.
func inPod(r vm.Release, flags ...string) string {
	return "unshare --mount sh -c 'mount --rbind / /mnt && mount -t tmpfs none /run && cp /etc/cosign.pub /run/secret && " +
		"exec setpriv --bounding-set=-all osupgrade job --host-root /mnt " + r.Name + " " + strings.Join(flags, " ") + "'"
}

// On one processor, and at a higher priority, osupgrade has sent all that it
// can before systemd reads any of it.
func TestABusySystemdIsReached(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	v1 := lab.Release("1.0")
	n := lab.Install(v1, vm.Options{Etc: []vm.File{{Path: "cosign.pub"}}})
	n.Boot()
	n.Run("taskset --pid 1 1")
	for range 3 {
		n.Run("taskset 1 chrt --fifo 1 " + inPod(v1))
		n.Run("taskset 1 chrt --fifo 1 timeout 20 osupgrade doctor | grep 'the health checks pass'")
	}

	t.Log("with no D-Bus, the reboot goes the same way")
	n.Run("systemctl mask --runtime --now dbus.socket dbus.service")
	n.Console.Skip()
	n.Send("taskset 1 chrt --fifo 1 osupgrade reboot --now")
	n.WantBoots(1)
}
