package vm_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/layout/ext4"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/writelog"
)

// ext4's superblock is the third and the fourth sector of its partition.
const ext4SuperblockAt, sector = 1024, 512

// tornExt4 cuts each write that changes both sectors of a partition's superblock between the
// two. By turns the first or the second gets to the disk.
func (rec *recording) tornExt4(t *testing.T, p vm.Partition) (cuts []cut) {
	start, _ := p.Extent(t, rec.installed)
	at, middle := start+ext4SuperblockAt, start+ext4SuperblockAt+sector
	installed, err := os.Open(rec.installed)
	testenv.Check(t, err)
	defer installed.Close()
	before := make([]byte, 2*sector)
	_, err = installed.ReadAt(before, at)
	testenv.Check(t, err)

	for epoch, writes := range rec.epochs {
		flushed := before
		for _, w := range writes {
			if w.Offset > at || w.Offset+w.Length < middle+sector {
				continue
			}
			before, err = w.Part(at, middle+sector).Content(rec.log)
			testenv.Check(t, err)
			if w.Discard || bytes.Equal(before[:sector], flushed[:sector]) || bytes.Equal(before[sector:], flushed[sector:]) {
				continue
			}
			halves := []writelog.Write{w.Part(w.Offset, middle), w.Part(middle, w.Offset+w.Length)}
			cuts = append(cuts, cut{epoch: epoch, partial: true, writes: writelog.Epoch{halves[len(cuts)%2]}, torn: p})
		}
	}
	return cuts
}

// everyTornExt4 includes the slots, although only the one that an upgrade fills should be written.
func (rec *recording) everyTornExt4(t *testing.T) []cut {
	cuts := slices.Concat(rec.tornExt4(t, vm.Boot), rec.tornExt4(t, vm.Data))
	if rec.layout == "ab" {
		cuts = slices.Concat(cuts, rec.tornExt4(t, vm.RootA), rec.tornExt4(t, vm.RootB))
	}
	return cuts
}

// bootLastTorn has one torn state of boot and one of data booted all the way.
func bootLastTorn(cuts []cut) []cut {
	for _, p := range []vm.Partition{vm.Boot, vm.Data} {
		for i, c := range slices.Backward(cuts) {
			if c.torn == p {
				cuts[i].boot = true
				break
			}
		}
	}
	return cuts
}

func countTorn(cuts []cut, partitions ...vm.Partition) int {
	return len(slices.DeleteFunc(slices.Clone(cuts), func(c cut) bool { return !slices.Contains(partitions, c.torn) }))
}

// mendAsInitWould lets the host mount a state, since a guest's writes are discarded. Like init, it leaves the slots alone.
func mendAsInitWould(t *testing.T, n *vm.Node, c cut) error {
	disk, err := partition.Open(n.Disk, partition.Offline)
	if err != nil {
		return err
	}
	for p, name := range map[vm.Partition]partition.Name{vm.Boot: partition.Boot, vm.Data: partition.Data} {
		mended, mendErr := disk.Filesystem(name).RepairSuperblock(t.Context())
		if err = errors.Join(err, mendErr); c.torn == p && !mended {
			err = errors.Join(err, fmt.Errorf("the superblock of %s was torn, and is not mended", name))
		}
	}
	// Init always has e2fsck replay the journal of data. Linux cannot, if the power went while data was growing.
	err = errors.Join(err, ext4.CheckAtBoot(t.Context(), disk.Filesystem(partition.Data)))
	if err = errors.Join(err, disk.Close()); err != nil || c.torn != vm.Boot {
		return err
	}
	if out := n.TryOffline("history"); !strings.Contains(out.Stdout, "installed") {
		return fmt.Errorf("the history is lost: %v", out)
	}
	return nil
}
