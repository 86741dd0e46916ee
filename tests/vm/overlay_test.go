package vm_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

func TestTheOverlayAndHooksOnAnEnforcingNode(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.SELinux)
	n := lab.Install(lab.Release("1", enforcing), vm.Options{WithoutArgs: []string{"audit=0"}})
	v2 := lab.Release("2", enforcing, testimage.ProbePackage(t), vm.Script("usr/lib/osupgrade/hooks/first-boot.d/note", "echo migrated to $OSUPGRADE_TO_VERSION"))
	bootInto(n, n.Upgrade(v2))
	n.WantVersion(v2)
	n.WantOutput("journalctl -t osupgrade-hook -o cat | cat", "migrated to 2")
	n.Run("osupgrade usr-overlay && dpkg --install /usr/share/probe.deb 2>&1 | cat")
	n.WantOutput("getenforce; awk; stat -c %C /usr /usr/bin/probe | cut -d: -f3", "Enforcing\nprobing\nusr_t\nbin_t")
	// A confined service has to start from the overlay too.
	n.WantOutput("systemctl restart ssh systemd-networkd; systemctl is-active ssh systemd-networkd | cat", "active\nactive")
}
