package container_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/tests/container"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

func TestAPackageIsInstalledUntilTheNextBoot(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	testenv.Need(t, "mmdebstrap")
	root, err := debian.Small.Layer(t.Context())
	testenv.Check(t, err)
	lab := container.NewLabOn(t, root)
	deb, shipped := testimage.ProbePackage(t), file{Path: "usr/share/shipped", Data: "the image's\n"}
	padding := file{Path: "usr/share/padding", Data: testimage.Noise(1, 4096)} // so that the top layer counts in KiB
	n := lab.Install(lab.ReleaseAs("stable", "1", deb, shipped, padding), container.Options{Layout: "snapshot", Size: "4G"})
	n.Boot(1)
	n.WantExit(2, "dpkg --install /usr/share/probe.deb")
	n.WantExit(2, asNobody+"usr-overlay")

	n.Run("osupgrade usr-overlay --json; osupgrade usr-overlay --json", `"overlaid"`, `"already-overlaid"`)
	n.Run("apt-get install -y /usr/share/probe.deb; echo mine | tee /usr/share/shipped >/usr/local/kept")
	n.WantOutput("awk; dpkg-query -W probe", "probing\nprobe\t1")
	n.Run(asNobody+"status", "Overlay:")

	t.Log("any user can check, and the upgrade takes nothing from the overlay")
	n.Run(asNobody + "check")
	v2 := lab.ReleaseAs("stable", "2", deb, shipped, padding)
	n.WantExit(100, asNobody+"check", v2.Digest, "KiB of")
	n.Upgrade(v2)
	n.Run("osupgrade diff --files", "no package changed", "/usr/lib/os-release (content)")
	n.Boot(2)
	n.WantVersion(v2)
	n.WantOutput("cat /usr/share/shipped /usr/local/kept; awk 'BEGIN { print 1 }'; osupgrade diff --local | grep -c alternatives; osupgrade status | grep -c Overlay; :", "the image's\nmine\n1\n0\n0")
	n.WantExit(1, "dpkg-query -W probe || touch /usr/bin/probe")
	n.PowerCut()
	n.Disk.Run("verify").Want(t, 0)
}
