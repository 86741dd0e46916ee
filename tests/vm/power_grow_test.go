package vm_test

import (
	"math"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/writelog"
)

// As ext4 grows, it writes its superblock and the descriptors of the new groups with no flush between them. If only
// the superblock gets to the disk, Linux refuses the filesystem before it looks at the journal.
func TestPowerCutsWhileDataGrows(t *testing.T) {
	vm.Long(t)
	rec, n := recordFirstBoot(t, vm.NewLab(t, debian.Small), "ab", 1, 24<<30)
	n.PowerCut()

	// On a disk of that size the descriptors take three blocks.
	superblock, _ := vm.Data.Extent(t, rec.installed)
	descriptors, rest := superblock+4096, superblock+4*4096
	epoch := slices.IndexFunc(rec.epochs, func(e writelog.Epoch) bool {
		return between(e, superblock, descriptors) != nil && between(e, descriptors, rest) != nil
	})
	if epoch < 0 {
		t.Fatal("the superblock and the descriptors were never written together")
	}
	writes := rec.epochs[epoch]
	wantNoneLost(t, rec.check(t, []cut{
		{epoch: epoch, partial: true, boot: true, writes: between(writes, superblock, descriptors)},
		{epoch: epoch, partial: true, boot: true, writes: slices.Concat(between(writes, 0, descriptors), between(writes, rest, math.MaxInt64))},
		{epoch: epoch, partial: true, writes: between(writes, superblock, descriptors+4096)},
		{epoch: epoch, partial: true, writes: between(writes, descriptors, rest)},
	}, 1))
}

// between returns the parts of the writes that fall in one stretch of the disk.
func between(writes writelog.Epoch, start, end int64) (parts writelog.Epoch) {
	for _, w := range writes {
		if from, to := max(start, w.Offset), min(end, w.Offset+w.Length); from < to {
			parts = append(parts, w.Part(from, to))
		}
	}
	return parts
}
