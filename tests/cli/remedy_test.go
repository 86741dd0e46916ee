package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func TestARemedyForADiskWorksAsTyped(t *testing.T) {
	t.Parallel()
	d := edited(t, api.AB)
	awkward := filepath.Join(filepath.Dir(d.Path), "it's a $disk.img")
	testenv.Check(t, os.Rename(d.Path, awkward))
	d.Path = awkward
	followRemedy := func(check string) {
		findings := rig.Decode[struct{ Findings []api.Finding }](t, d.Run("doctor", "--json").Want(t, 1)).Findings
		remedy := findings[slices.IndexFunc(findings, func(f api.Finding) bool { return f.Check == check })].Remedy
		args, _ := strings.CutPrefix(strings.TrimSuffix(remedy, ", and reboot"), "osupgrade ")
		// Without it, the command would act on this host.
		if !strings.Contains(args, "--disk ") {
			t.Fatalf("the remedy names no disk: %s", remedy)
		}
		rig.Capture(t, exec.Command("sh", "-c", `"$0" `+args, testenv.Binary(t))).Want(t, 0)
		d.Run("doctor").Want(t, 0)
	}
	d.Remove(partition.Boot, "grub/grubenv")
	followRemedy("boot-files")
	d.Overwrite(partition.Data, zeroes)
	followRemedy("data")
	if edit := d.Read(partition.Data, "deployments/2/etc/edit"); edit != "mine" {
		t.Errorf("/etc has %q", edit)
	}
	d.Want(0, "rollback")
	d.Run("confirm").Want(t, 1, "osupgrade repair --boot 2 --disk '")
}
