package vm_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// probePackage is a .deb whose program takes over an alternative, as gawk does.
func probePackage(t *testing.T) vm.File {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"DEBIAN/control":  "Package: probe\nVersion: 1\nArchitecture: all\nMaintainer: nobody <nobody@example.org>\nDescription: a tool\n",
		"DEBIAN/postinst": "#!/bin/sh\nupdate-alternatives --install /usr/bin/awk awk /usr/bin/probe 99\n",
		"usr/bin/probe":   "#!/bin/sh\necho probing\n",
	} {
		testenv.Check(t, os.MkdirAll(filepath.Dir(dir+"/root/"+name), 0o755))
		testenv.Check(t, os.WriteFile(dir+"/root/"+name, []byte(content), 0o755))
	}
	testenv.Run(t, "dpkg-deb", "-Zgzip", "--build", dir+"/root", dir+"/probe.deb")
	data, err := os.ReadFile(dir + "/probe.deb")
	testenv.Check(t, err)
	return vm.File{Path: "usr/share/probe.deb", Data: string(data)}
}

func TestAPackageIsInstalledUntilTheNextBoot(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	deb, shipped := probePackage(t), vm.File{Path: "usr/share/shipped", Data: "the image's\n"}
	n := lab.Install(lab.ReleaseAs("stable", "1", deb, shipped), vm.Options{Layout: "snapshot"})
	n.Boot()
	n.WantExit(2, "dpkg --install /usr/share/probe.deb")
	const asNobody = "setpriv --reuid=65534 --regid=65534 --clear-groups env HOME=/nonexistent osupgrade "
	n.WantExit(2, asNobody+"usr-overlay")

	wantIn(t, n.Run("osupgrade usr-overlay --json; osupgrade usr-overlay --json"), `"overlaid"`, `"already-overlaid"`)
	n.Run("apt-get install -y /usr/share/probe.deb; echo mine | tee /usr/share/shipped >/usr/local/kept")
	n.WantOutput("awk; dpkg-query -W probe", "probing\nprobe\t1")
	wantIn(t, n.Run(asNobody+"status"), "Overlay:")

	t.Log("any user can check, and the upgrade takes nothing from the overlay")
	n.WantExit(0, asNobody+"check")
	v2 := lab.ReleaseAs("stable", "2", deb, shipped)
	wantIn(t, n.WantExit(100, asNobody+"check").Stdout, v2.Digest, "KiB of")
	n.Upgrade(v2)
	wantIn(t, n.Run("osupgrade diff --files"), "no package changed", "/usr/lib/os-release (content)")
	rebootInto(n, 2)
	n.WantVersion(v2)
	n.WantOutput("cat /usr/share/shipped /usr/local/kept; awk 'BEGIN { print 1 }'; osupgrade diff --local | grep -c alternatives; osupgrade status | grep -c Overlay; :", "the image's\nmine\n1\n0\n0")
	n.WantExit(1, "dpkg-query -W probe || touch /usr/bin/probe")
	n.PowerCut()
	n.Offline("verify")
}

func TestTheOverlayAndHooksOnAnEnforcingNode(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.SELinux)
	n := lab.Install(lab.Release("1", enforcing), vm.Options{WithoutArgs: []string{"audit=0"}})
	v2 := lab.Release("2", enforcing, probePackage(t), vm.Script("usr/lib/osupgrade/hooks/first-boot.d/note", "echo migrated to $OSUPGRADE_TO_VERSION"))
	bootInto(n, n.Upgrade(v2))
	n.WantVersion(v2)
	n.WantOutput("journalctl -t osupgrade-hook -o cat | cat", "migrated to 2")
	n.Run("osupgrade usr-overlay && dpkg --install /usr/share/probe.deb 2>&1 | cat")
	n.WantOutput("getenforce; awk; stat -c %C /usr /usr/bin/probe | cut -d: -f3", "Enforcing\nprobing\nusr_t\nbin_t")
	// A confined service has to start from the overlay too.
	n.WantOutput("systemctl restart ssh systemd-networkd; systemctl is-active ssh systemd-networkd | cat", "active\nactive")
}
