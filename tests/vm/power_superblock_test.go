package vm_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/writelog"
)

// btrfs takes it that its superblock is written whole. If it is not, Linux does not
// mount the pool, and the node needs a repair from a rescue system.
const superblockSize = 4096

func (rec *recording) inSuperblock(t *testing.T) func(writelog.Write) bool {
	pool, _ := vm.RootA.Extent(t, rec.installed)
	at := pool + 64<<10
	return func(w writelog.Write) bool {
		return rec.layout == "snapshot" && w.Offset >= at && w.Offset < at+superblockSize
	}
}

// tornSuperblocks cuts each write of the superblock after its first sector.
// The last of them is booted all the way.
func (rec *recording) tornSuperblocks(t *testing.T) (cuts []cut) {
	inSuperblock := rec.inSuperblock(t)
	for epoch, writes := range rec.epochs {
		if i := slices.IndexFunc(writes, inSuperblock); i >= 0 {
			torn := writes[i]
			torn.Length = 512
			cuts = append(cuts, cut{epoch: epoch, partial: true, writes: writelog.Epoch{torn}})
		}
	}
	if len(cuts) > 0 {
		cuts[len(cuts)-1].boot = true
	}
	return cuts
}

// repairTornSuperblock does nothing after any other cut, which must need no help.
func (rec *recording) repairTornSuperblock(t *testing.T, n *vm.Node, c cut) {
	inSuperblock := rec.inSuperblock(t)
	if !slices.ContainsFunc(c.writes, func(w writelog.Write) bool { return inSuperblock(w) && w.Length < superblockSize }) {
		return
	}
	oneMount.Lock()
	defer oneMount.Unlock()
	// A write that changes one sector alone does no harm when it is torn.
	if strings.Contains(n.TryOffline("status", "--json").Stdout, "superblock is damaged") {
		rec.repaired.Add(1)
		n.Offline("repair")
	}
}
