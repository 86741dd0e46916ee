package cli_test

import (
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// Where btrfs keeps its superblock and the copy.
const superblockAt, spareSuperblockAt = 64 << 10, 64 << 20

func readSuperblock(t *testing.T, d *rig.Disk, at int64) string {
	f, err := os.Open(d.Path)
	testenv.Check(t, err)
	defer f.Close()
	block := make([]byte, 4096)
	_, err = f.ReadAt(block, d.Partition(partition.Pool).Start+at)
	testenv.Check(t, err)
	return string(block)
}

func TestRepairRestoresThePoolsSuperblock(t *testing.T) {
	t.Parallel()
	base := rig.Install(t, release(t, "1"), api.Snapshots)
	old := readSuperblock(t, base, superblockAt)
	base.Advance(release(t, "2"))
	whole, start := readSuperblock(t, base, superblockAt), base.Partition(partition.Pool).Start

	for name, damaged := range map[string]string{
		"only the first sector was written": whole[:512] + old[512:],
		"all but the first was written":     old[:512] + whole[512:],
		"zeroed":                            zeros(len(whole)),
	} {
		t.Run(name, func(t *testing.T) {
			d := base.Copy(t)
			d.Poke(d.Path, start+superblockAt, damaged)
			d.Run("doctor").Want(t, 1, "FAULT pool the pool's superblock is damaged")
			d.Run("upgrade", release(t, "3")).Want(t, 1, "osupgrade repair --disk")
			d.Run("repair").Want(t, 0, "mended: the pool's superblock is damaged")
			if readSuperblock(t, d, superblockAt) != whole {
				t.Error("the superblock is not the one that btrfs wrote")
			}
			d.Expect(0, "unchanged/nothing-to-repair", "repair")
			d.Run("verify").Want(t, 0)
			d.Advance(release(t, "3"))
			d.WantState("*3:good 2:good 1:good")
		})
	}

	t.Run("the copy is damaged too", func(t *testing.T) {
		d, torn := base.Copy(t), whole[:512]+old[512:]
		d.Poke(d.Path, start+superblockAt, torn)
		d.Poke(d.Path, start+spareSuperblockAt+512, old[512:])
		d.Run("doctor").Want(t, 1, "btrfs check")
		d.Run("repair").Want(t, 1)
		if readSuperblock(t, d, superblockAt) != torn {
			t.Error("a damaged copy was written over the superblock")
		}
	})
}
