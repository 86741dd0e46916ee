package cli_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

var kills = flag.Int("kills", 2, "at how many of its steps each command is killed")

// shape is the Summary less the numbers, which a killed run may use up.
func shape(d *rig.Disk) string {
	status := d.Status()
	var words []string
	for _, dep := range status.Deployments {
		words = append(words, fmt.Sprint(dep.Version, dep.State, dep.Reason, dep.ID == status.Next))
	}
	return strings.Join(words, " ")
}

func TestEveryCommandCanBeKilledAndRunAgain(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		v3 := release(t, "3", file{Path: "usr/big", Data: testimage.Noise(3, 4<<20)})
		good := twoGood(t, layout)
		armed, broken := good.Copy(t), good.Copy(t)
		armed.Want(0, "upgrade", v3)
		broken.Remove(partition.Boot, "grub")
		random := rand.New(rand.NewPCG(testenv.Seed(t), uint64(len(layout))))
		for _, c := range []struct {
			from *rig.Disk
			args []string
		}{
			{nil, []string{"install", v3, "--size", "2G", "--layout", string(layout)}},
			{good, []string{"upgrade", v3}},
			{armed, []string{"confirm"}},
			{armed, []string{"rollback"}},
			{good, []string{"rollback"}},
			{good, []string{"prune", "--keep", "1"}},
			{broken, []string{"repair", "--bootloader"}},
			{good, []string{"verify"}},
		} {
			fresh := func(t *testing.T) *rig.Disk {
				if c.from == nil {
					return rig.NewDisk(t)
				}
				return c.from.Copy(t)
			}
			t.Run(c.args[0], func(t *testing.T) {
				whole := fresh(t)
				steps := whole.CountSteps(c.args...)
				if t.Logf("it takes %d steps", steps); steps == 0 {
					t.Fatal("there is no step at which to kill it")
				}
				want := shape(whole)
				for _, i := range random.Perm(steps)[:min(*kills, steps)] {
					t.Run(fmt.Sprint("at step ", i+1), func(t *testing.T) {
						wantRerun(t, killedAt(t, i+1, fresh, c.args), c.args, want)
					})
				}
			})
		}
	})
}

// killedAt returns a disk on which the command was killed. The number of flushes can vary
// from run to run, so a command that ends before the step is killed at its last one instead.
func killedAt(t *testing.T, step int, fresh func(*testing.T) *rig.Disk, args []string) *rig.Disk {
	for range 3 {
		d := fresh(t)
		steps, killed := d.KillAtStep(step, args...)
		if killed {
			return d
		}
		t.Logf("this run ended after %d steps", steps)
		step = steps
	}
	t.Fatal("the command was never killed")
	return nil
}

func wantRerun(t *testing.T, d *rig.Disk, args []string, want string) {
	d.WantDetached()
	// An installation that did finish is rightly not overwritten.
	if again := d.Run(args...); args[0] != "install" || !strings.Contains(again.Stderr, "not empty") {
		again.Want(t, 0)
	}
	if got := shape(d); got != want {
		t.Errorf("want %s, got %s", want, got)
	}
	d.Run("verify").Want(t, 0)
}
