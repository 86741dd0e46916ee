package vm_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/btrfs"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
	"github.com/osupgrade/osupgrade/tests/vm/writelog"
)

// tornSuperblocks cuts each write of the pool's superblock after its first sector, and every other
// time the spare's too. The last of them is booted all the way.
func (rec *recording) tornSuperblocks(t *testing.T) (cuts []cut) {
	pool, _ := vm.RootA.Extent(t, rec.installed)
	for epoch, writes := range rec.epochs {
		var torn writelog.Epoch
		for _, at := range []int64{pool + btrfs.FirstAt, pool + btrfs.SpareAt}[:1+len(cuts)%2] {
			if i := slices.IndexFunc(writes, func(w writelog.Write) bool { return w.Offset == at }); i >= 0 && rec.layout == "snapshot" {
				torn = append(torn, writes[i].Part(at, at+sector))
			}
		}
		if torn != nil {
			cuts = append(cuts, cut{epoch: epoch, partial: true, writes: torn, block: "btrfs superblock"})
		}
	}
	if len(cuts) > 0 {
		cuts[len(cuts)-1].boot = true
	}
	return cuts
}

// letTheGuardMend boots a state whose pool the host could not mount, until the early guard has
// mended it. The try that GRUB counts for that boot is given back.
func (rec *recording) letTheGuardMend(t *testing.T, disk string) error {
	if rec.layout != "snapshot" {
		return nil
	}
	f, err := os.OpenFile(disk, os.O_RDWR, 0)
	testenv.Check(t, err)
	defer f.Close()
	pool, _ := vm.RootA.Extent(t, rec.installed)
	if (*btrfs.Superblock)(readAt(t, f, pool+btrfs.FirstAt, btrfs.SuperblockSize)).Whole() {
		return nil
	}
	oneGuest.Lock()
	defer oneGuest.Unlock()
	start, size := vm.Boot.Extent(t, rec.installed)
	before := readAt(t, f, start, size)
	m := qemu.Start(t, qemu.Config{Disks: []string{disk}})
	_, err = m.Console.Wait(mendedThePool, qemu.Patience)
	if m.PowerOff(); err != nil {
		return fmt.Errorf("the pool's superblock is torn, and a boot does not mend it: %w\n%s", err, m.Console.Tail(20))
	}
	rec.mended.Add(1)
	if !bytes.Equal(before, readAt(t, f, start, size)) {
		_, err = f.WriteAt(before, start)
	}
	return err
}

func readAt(t *testing.T, f *os.File, at, size int64) []byte {
	data := make([]byte, size)
	_, err := f.ReadAt(data, at)
	testenv.Check(t, err)
	return data
}
