package vm_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/writelog"
)

var (
	states = flag.Int("states", 300, "how many states TestPowerCuts checks at least, half on each layout")
	during = flag.String("during", "", "a regexp for the steps that TestPowerCuts cuts, such as 'trial|after'; 'ext4' picks the torn ext4 superblocks, and 'blocks' the other torn blocks")
)

// cut is a moment at which the power goes.
type cut struct {
	epoch   int            // so many flushes are done
	partial bool           // and some of the later writes
	writes  writelog.Epoch // namely these
	torn    vm.Partition   // unless zero, they tear its ext4 superblock on purpose
	block   string         // unless empty, they tear this kind of block on purpose
	boot    bool           // boot this one all the way
}

func TestAFewPowerCuts(t *testing.T) {
	vm.Long(t)
	rec := record(t, vm.NewLab(t, debian.Small), "ab", 2)
	r := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	onBoot, onData := rec.tornExt4(t, vm.Boot), rec.tornExt4(t, vm.Data)
	torn := []cut{onBoot[r.IntN(len(onBoot))], onData[r.IntN(len(onData))]}
	wantNoneLost(t, rec.check(t, slices.Concat(rec.sample(r, 4, false), rec.sample(r, 4, true), withBoots(r, torn, 1)), 1))
}

func TestPowerCuts(t *testing.T) {
	vm.Long(t)
	eachLayout(t, func(t *testing.T, layout string) {
		// On slots, the third release overwrites a good one.
		rec := record(t, vm.NewLab(t, debian.Small), layout, 3)
		r := rand.New(rand.NewPCG(testenv.Seed(t), 0))
		cuts := rec.everyFlush(0, len(rec.epochs))
		flushes := len(cuts)
		cuts = slices.Concat(cuts, rec.sample(r, max(*states/2-flushes, *states/6), true), rec.tornSuperblocks(t), rec.everyTornExt4(t), rec.tornBlocks(t, r, max(*states/75, 1)))
		if *during != "" {
			steps := regexp.MustCompile(*during)
			elsewhere := func(c cut) bool {
				return !steps.MatchString(rec.promise(c).during) && (c.torn == 0 || !steps.MatchString("ext4")) && (c.block == "" || !steps.MatchString("blocks"))
			}
			flushes = len(slices.DeleteFunc(slices.Clone(cuts[:flushes]), elsewhere))
			cuts = slices.DeleteFunc(cuts, elsewhere)
		}
		if *sample {
			cuts, flushes = someOfEachKind(r, cuts)
		}
		lost := rec.check(t, withBoots(r, bootLastTorn(cuts), sampled(max(*states/100, 1), 1)), runtime.NumCPU())
		booted := slices.DeleteFunc(slices.Clone(cuts), func(c cut) bool { return !c.boot })
		t.Logf("%d states (%d at a flush, %d between two), %d booted all the way, %d mended by the early guard, %d lost",
			len(cuts), flushes, len(cuts)-flushes, len(booted), rec.mended.Load(), len(lost))
		t.Logf("ext4 superblocks torn on purpose: %d on boot, %d on data, %d on a slot",
			countTorn(cuts, vm.Boot), countTorn(cuts, vm.Data), countTorn(cuts, vm.RootA, vm.RootB))
		wantNoneLost(t, lost)
	})
}

// Without the flush of grubenv, an upgrade says "armed" and a cut takes that back.
func TestPowerCutsCatchAMissingSync(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Small)
	lab.UseBinary(buildWith(t, "pkg/bootloader/write.go", "return record.WriteAtSynced(f, head, 0)", "_, unsynced := f.WriteAt(head, 0)\nreturn unsynced"))
	rec := record(t, lab, "ab", 2)
	upgrade := rec.steps[slices.IndexFunc(rec.steps, func(s step) bool { return s.boots == 2 })]
	cuts := rec.everyFlush(upgrade.ended-2, upgrade.ended+2)
	lost := rec.check(t, cuts, runtime.NumCPU())
	if len(lost) == 0 {
		t.Fatal("a build without the sync lost nothing: this suite proves less than it seems to")
	}
	t.Logf("without the sync %d of %d states are lost, such as %v", len(lost), len(cuts), lost[0])
}

func wantNoneLost(t *testing.T, lost []error) {
	t.Helper()
	for _, err := range lost {
		t.Error(err)
	}
}

// buildWith builds osupgrade with one piece of one source file replaced.
func buildWith(t *testing.T, file, old, replacement string) string {
	t.Helper()
	path, err := filepath.Abs("../../" + file)
	testenv.Check(t, err)
	source, err := os.ReadFile(path)
	testenv.Check(t, err)
	if strings.Count(string(source), old) != 1 {
		t.Fatalf("%s no longer has %q once: find the sync anew", file, old)
	}
	dir := t.TempDir()
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: dir + "/changed.go"}})
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(dir+"/overlay.json", overlay, 0o644))
	testenv.Check(t, os.WriteFile(dir+"/changed.go", []byte(strings.Replace(string(source), old, replacement, 1)), 0o644))
	cmd := exec.Command("go", "build", "-overlay", dir+"/overlay.json", "-ldflags=-s -w", "-o", dir+"/osupgrade", "../../cmd/osupgrade")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	return dir + "/osupgrade"
}

func (rec *recording) everyFlush(first, last int) []cut {
	var cuts []cut
	for epoch := first; epoch <= last; epoch++ {
		cuts = append(cuts, cut{epoch: epoch})
	}
	return cuts
}

// sample gives each step the same share, or the boots would get nearly all. No two
// cuts are alike, so a short recording may yield fewer than asked for.
func (rec *recording) sample(r *rand.Rand, count int, partial bool) []cut {
	steps := slices.DeleteFunc(slices.Clone(rec.steps), func(s step) bool { return s.edit != "" || s.began == s.ended })
	var cuts []cut
	for try := 0; len(cuts) < count && try < 100*count; try++ {
		s := steps[try%len(steps)]
		c := cut{epoch: s.began + r.IntN(s.ended-s.began), partial: partial}
		if partial {
			if c.writes = rec.epochs[c.epoch].Subset(r); len(c.writes) == 0 || slices.Equal(c.writes, rec.epochs[c.epoch]) {
				continue
			}
		}
		if !slices.ContainsFunc(cuts, func(o cut) bool { return o.epoch == c.epoch && slices.Equal(o.writes, c.writes) }) {
			cuts = append(cuts, c)
		}
	}
	return cuts
}

func withBoots(r *rand.Rand, cuts []cut, count int) []cut {
	for _, i := range r.Perm(len(cuts))[:count] {
		cuts[i].boot = true
	}
	return cuts
}

// check rebuilds the disk for each cut, and returns what was lost.
func (rec *recording) check(t *testing.T, cuts []cut, workers int) (lost []error) {
	// Each state is a copy of the disk, which on a real medium takes seconds.
	scratch := t.TempDir()
	testenv.Check(t, unix.Mount("tmpfs", scratch, "tmpfs", 0, "size=90%"))
	defer func() { testenv.Check(t, unix.Unmount(scratch, unix.MNT_DETACH)) }()

	var mu sync.Mutex
	var checks errgroup.Group
	checks.SetLimit(min(workers+1, 4))
	defer func() { _ = checks.Wait() }()

	slices.SortStableFunc(cuts, func(a, b cut) int { return a.epoch - b.epoch })
	flushed, done := scratch+"/flushed", 0
	vm.CopyDisk(t, flushed, rec.installed)
	for i, c := range cuts {
		rec.replay(t, flushed, rec.epochs[done:c.epoch]...)
		done = c.epoch
		disk := fmt.Sprintf("%s/state-%d", scratch, i)
		vm.CopyDisk(t, disk, flushed)
		rec.replay(t, disk, c.writes)
		name := fmt.Sprintf("flush-%d+%d", c.epoch, len(c.writes))
		checks.Go(func() error {
			t.Run(name, func(t *testing.T) {
				if err := rec.judge(t, disk, c); err != nil {
					mu.Lock()
					defer mu.Unlock()
					lost = append(lost, fmt.Errorf("%s %s, during %s: %w", name, c.block, rec.promise(c).during, err))
				}
			})
			return os.Remove(disk)
		})
	}
	testenv.Check(t, checks.Wait())
	return lost
}

func (rec *recording) replay(t *testing.T, disk string, epochs ...writelog.Epoch) {
	t.Helper()
	f, err := os.OpenFile(disk, os.O_WRONLY, 0)
	testenv.Check(t, err)
	for _, e := range epochs {
		testenv.Check(t, e.Apply(f, rec.log))
	}
	testenv.Check(t, f.Close())
}
