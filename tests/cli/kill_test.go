package cli_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

var kills = flag.Int("kills", 2, "how often to kill each command")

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
		random := rand.New(rand.NewPCG(1, 2))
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
				whole, start := fresh(t), time.Now()
				whole.Run(c.args...).Want(t, 0)
				took := time.Since(start)
				for range *kills {
					share := random.Float64()
					t.Run(fmt.Sprintf("at %.3f", share), func(t *testing.T) {
						killAndRerun(t, fresh(t), c.args, time.Duration(share*float64(took)), shape(whole))
					})
				}
			})
		}
	})
}

func killAndRerun(t *testing.T, d *rig.Disk, args []string, after time.Duration, want string) {
	cmd := rig.Command(t, append(slices.Clone(args), "--disk", d.Path)...)
	testenv.Check(t, cmd.Start())
	time.Sleep(after)
	_ = cmd.Process.Kill() // it may have finished
	_ = cmd.Wait()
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
