package cli_test

import (
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func TestAnIDGivenAwayAfterArmingIsNotConfirmedOffline(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1", accountFiles()...), api.AB)
	v2 := release(t, "2", accountFiles("app", "996")...)
	d.Want(0, "upgrade", v2)
	d.Write(partition.Data, "deployments/1/etc/passwd", accountFiles("mine", "996")[0].Data)
	d.Run("confirm").Want(t, 1, "[app]", "osupgrade upgrade")
	d.Advance(v2)
	if passwd := d.Read(partition.Data, "deployments/3/etc/passwd"); !strings.Contains(passwd, "mine:x:996:") || !strings.Contains(passwd, "app:x:799:") {
		t.Errorf("the node's accounts are:\n%s", passwd)
	}
}
