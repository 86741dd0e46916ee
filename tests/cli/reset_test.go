package cli_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func TestResetListsWhatGoesAndNeedsYes(t *testing.T) {
	t.Parallel()
	v2 := release(t, "2", shipped)
	d := rig.Install(t, release(t, "1"), api.AB, "--etc", tree(t, "ssh/authorized_keys/root", "key"))
	for name, content := range map[string]string{
		"deployments/1/etc/mine\x1b[2J": "", "deployments/1/etc/pki/auth.json": "{}", "deployments/1/etc/osupgrade/config.yaml": "authFile: /etc/pki/auth.json\n",
		"state/var/lib/app/a": "12345", "state/var/lib/app/deep/b": "678", "state/var/lib/db/rows": "1",
	} {
		d.Write(partition.Data, name, content)
	}
	shown := d.Run("reset", "--keep", "/var/lib/db").Want(t, 2, "DELETES: /var/lib/app: 2 files, 8 B", "Keeps: /var/lib/db: 1 files", `Reverts: /etc/mine\x1b[2J`, "add --yes")
	if plan := d.Expect(2, "error/not-approved", "reset").Plan; plan == nil || len(plan.Warnings) > 0 || strings.Contains(shown.Stdout, "\x1b") {
		t.Errorf("the plan is %+v, and was shown as %q", plan, shown.Stdout)
	}
	d.Expect(0, "dry-run/would-reset", "reset", "--dry-run", "--yes")
	d.Run("reset", "--yes", "--keep", "/var/lib/typo").Want(t, 2, "no such path")
	d.Run("reset", "--yes", "--keep", "/usr/bin").Want(t, 2, "changes only /etc, /var")
	d.Expect(0, "unchanged/no-reset", "reset", "--cancel")

	d.Expect(0, "armed/reset-armed", "reset", "--yes")
	d.Expect(0, "armed/reset-armed", "reset", "--yes", "--keep", "/var/lib/db/")
	want := []string{"/etc/osupgrade", "/etc/pki/auth.json", "/etc/ssh/authorized_keys/root", "/var/lib/db"}
	if r := d.Status().Reset; r == nil || r.State != api.StateStaged || !slices.Equal(r.Keep, want) || d.Read(partition.Data, "state/var/lib/app/a") != "12345" {
		t.Errorf("the reset is %+v", r)
	}
	d.Expect(4, "waiting/reset-pending", "upgrade", v2)
	d.Expect(0, "cancelled/cancelled", "reset", "--cancel")

	d.Remove(partition.Data, "seeded.json")
	d.Run("reset").Want(t, 2, "is not recorded", "Keeps: /etc/ssh/authorized_keys:")
	d.Want(0, "upgrade", v2)
	d.Expect(4, "waiting/reboot-first", "reset", "--yes")
	d.Want(0, "confirm")
	d.Expect(1, "error/old-init", "reset", "--yes")
}
