package vm_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
)

func TestARunningNodeMendsItsTableAndBootCode(t *testing.T) {
	_, n, v1 := goodNode(t, vm.Options{})
	n.Boot()
	n.Run("osupgrade doctor")
	n.Run("dd if=/dev/zero of=/dev/vda bs=512 count=34 oflag=direct && dd if=/dev/zero of=/dev/vda1 bs=4K seek=9 count=1 oflag=direct")
	wantIn(t, n.WantExit(1, "osupgrade doctor").Stdout, "primary GPT", "protective MBR", "code in the MBR", "core image")
	wantIn(t, n.Run("osupgrade repair"), "mended")
	n.Run("osupgrade doctor")
	n.PowerCut()

	bootInto(n, 1)
	n.WantVersion(v1)
}
