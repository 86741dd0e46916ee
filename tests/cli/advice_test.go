package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// paste gives a shell the command that the pattern finds in some advice. The command must name the disk.
func paste(t *testing.T, advice, pattern string) rig.Output {
	t.Helper()
	command := regexp.MustCompile(pattern).FindString(advice)
	if !regexp.MustCompile(`--disk\s`).MatchString(command) {
		t.Fatalf("no command for the disk matches %s in:\n%s", pattern, advice)
	}
	return rig.Capture(t, exec.Command("sh", "-c", `osupgrade() { "$0" "$@"; }; `+command, testenv.Binary(t)))
}

func TestAdviceWorksAsTyped(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1"), api.AB)
	awkward := filepath.Join(filepath.Dir(d.Path), "it's a $disk.img")
	testenv.Check(t, os.Rename(d.Path, awkward))
	d.Path = awkward

	v2 := release(t, "2")
	d.Want(0, "upgrade", v2, "--stage-only")
	paste(t, d.Want(1, "confirm").Message, `osupgrade upgrade .*`).Want(t, 0)
	d.WantState("*2:trial 1:good")

	d.SetEnv("tries=0")
	paste(t, d.Run("upgrade", v2).Want(t, 5).Stderr, `osupgrade upgrade .*`).Want(t, 0)
	d.WantState("*3:trial 1:good")

	// On 80 columns this one takes several lines.
	d.Remove(partition.Boot, "grub/grub.cfg")
	paste(t, d.Run("doctor").Want(t, 1).Stdout, `osupgrade repair(.*\\\n)*.*`).Want(t, 0)
	d.Run("doctor").Want(t, 0)
}
