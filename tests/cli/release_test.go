package cli_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// installReleased gives one disk twice: under the released program, which has
// installed it, and under today's.
func installReleased(t *testing.T, old testenv.Release, image string, layout api.Layout, args ...string) (released, today *rig.Disk) {
	today = rig.NewDisk(t)
	released = today.WithBinary(old.Binary(t))
	released.Want(0, append([]string{"install", image, "--size", "2G", "--layout", string(layout)}, args...)...)
	return released, today
}

func editPath(id int) string { return fmt.Sprintf("deployments/%d/etc/edit", id) }

// wantKept checks that the document after has every value of the one before. Lists may grow.
func wantKept(t *testing.T, before, after string) {
	t.Helper()
	now := flatten(after)
	for path, then := range flatten(before) {
		if now[path] != then && !strings.HasSuffix(path, ".length") {
			t.Errorf("%s was %s, and is %q", path, then, now[path])
		}
	}
}

func TestReleasedAndTodaysProgramTakeTurns(t *testing.T) {
	t.Parallel()
	testenv.EachRelease(t, takeTurns)
}

func takeTurns(t *testing.T, old testenv.Release) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		released, today := installReleased(t, old, release(t, "1", shipped), layout)
		want := func(d *rig.Disk, summary, edit string) {
			t.Helper()
			d.WantState(summary)
			if got := d.Read(partition.Data, editPath(d.Status().Next)); got != edit {
				t.Fatalf("/etc/edit has %q, want %q", got, edit)
			}
			d.Run("verify").Want(t, 0)
		}
		history := func(d *rig.Disk) string { return d.Run("history", "--json").Want(t, 0, "confirmed").Stdout }
		released.Advance(release(t, "2", shipped))
		released.Write(partition.Data, editPath(2), "first")
		want(released, "*2:good 1:good", "first")

		want(today, "*2:good 1:good", "first")
		wantKept(t, history(released), history(today))
		v3 := release(t, "3", shipped)
		today.Advance(v3)
		want(today, either(layout, "*3:good 2:good", "*3:good 2:good 1:good"), "first")
		today.Write(partition.Data, editPath(3), "rolled back")
		today.Want(0, "rollback")
		rolledBack := either(layout, "3:failed:rolled-back *2:good", "3:failed:rolled-back *2:good 1:good")
		want(today, rolledBack, "first")

		want(released, rolledBack, "first")
		wantKept(t, history(released), history(today))
		released.Expect(5, "refused/failed-before", "upgrade", v3)
		released.Write(partition.Data, editPath(2), "second")
		released.Advance(release(t, "4", shipped))
		want(released, either(layout, "*4:good 2:good", "*4:good 2:good 1:good"), "second")
		released.Want(0, "rollback")
		rolledBack = either(layout, "4:failed:rolled-back *2:good", "4:failed:rolled-back *2:good 1:good")
		want(released, rolledBack, "second")
		want(today, rolledBack, "second")
	})
}

func TestReleasedProgramLeavesASetAsideEtc(t *testing.T) {
	t.Parallel()
	testenv.EachRelease(t, leavesASetAsideEtc)
}

func leavesASetAsideEtc(t *testing.T, old testenv.Release) {
	t.Parallel()
	released, today := installReleased(t, old, release(t, "1", shipped), api.AB)
	released.Advance(release(t, "2", shipped))
	released.Write(partition.Data, editPath(2), "mine")
	today.Overwrite(partition.RootB, zeroes)
	today.Want(0, "repair")
	today.Advance(release(t, "3", shipped))
	today.Run("status").Want(t, 0, "set-aside/2/etc")

	released.Advance(release(t, "4", shipped))
	released.Want(0, "repair")
	released.Expect(0, "pruned/pruned", "prune", "--keep", "1")
	today.Expect(0, "repaired/repaired", "repair", "--use-etc", "2")
	if edit := today.Read(partition.Data, editPath(4)); edit != "mine" {
		t.Errorf("the /etc that was set aside has %q", edit)
	}
}

// These members come from a boot or an interrupted command, so the test sets them itself.
func TestReleasedProgramKeepsNewMembersOfTheRecords(t *testing.T) {
	t.Parallel()
	testenv.EachRelease(t, keepsNewMembers)
}

func keepsNewMembers(t *testing.T, old testenv.Release) {
	t.Parallel()
	released, today := installReleased(t, old, release(t, "1", shipped), api.Snapshots)
	today.Expect(0, "armed/armed", "upgrade", release(t, "2", shipped))
	units := []state.Unit{{Name: "app.service", Log: []string{"no such plugin"}}}
	today.Mount(partition.Boot, func(dir string) {
		r, err := record.Load[state.Records](dir + "/records/state.json")
		testenv.Check(t, err)
		r.Retired = []int{7}
		r.History[0].BootID, r.History[0].Units = "failed-boot", units
		for _, d := range r.Deployments {
			d.Recovered = true
			if d.Armed != nil {
				d.Armed.Services, d.Armed.TrialBootID = []string{"ssh.service"}, "trial-boot"
			}
		}
		testenv.Check(t, record.Save(dir+"/records/state.json", r))
	})
	before := today.Read(partition.Boot, "records/state.json")

	released.Expect(3, "refused/iso-image", "upgrade", testimage.ISOCarrier(1<<20).Layout(t))
	after := today.Read(partition.Boot, "records/state.json")
	if after == before || !strings.Contains(before, "trial-boot") {
		t.Fatalf("want records with a trial, and then rewritten:\n%s", after)
	}
	wantKept(t, before, after)
}

func TestReleasedProgramRefusesUnsignedAfterTrustIsLost(t *testing.T) {
	t.Parallel()
	testenv.EachRelease(t, refusesUnsigned)
}

func refusesUnsigned(t *testing.T, old testenv.Release) {
	t.Parallel()
	registry, key := testimage.StartRegistry(t), testsign.NewKey(t)
	v1, unsigned := registry.Push(t, "os:1", testimage.OS("1", shipped)), registry.Push(t, "os:2", testimage.OS("2", shipped))
	key.Sign(t, v1, testsign.Bundle)
	released, today := installReleased(t, old, v1, api.AB, "--tls-verify=false", "--key", key.Public)
	today.Overwrite(partition.Data, testimage.Noise(1, 1<<20))
	today.Write(partition.Boot, "records/rescue.json", "{")
	today.Write(partition.Boot, "records/rescue.json.spare", "{")
	today.Want(0, "repair", "--format-data", "--yes")

	want := "refused/trust-lost"
	if old == testenv.FirstRelease {
		want = "refused/no-signature" // it has no reason for lost settings
	}
	released.Expect(3, want, "upgrade", unsigned, "--tls-verify=false")
	released.WantState("*1:good")
}
