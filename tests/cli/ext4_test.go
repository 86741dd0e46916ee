package cli_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

// Fields of ext4's superblock, as offsets in the partition.
const mountTimeAt, groupInodesAt, uuidAt = 1068, 1064, 1128

// flip changes one byte of a partition.
func flip(t *testing.T, d *rig.Disk, name partition.Name, at int64) {
	at += d.Partition(name).Start
	d.Poke(d.Path, at, string([]byte{bytesAt(t, d, at, 1)[0] ^ 0x10}))
}

func head(t *testing.T, d *rig.Disk, name partition.Name) string {
	return bytesAt(t, d, d.Partition(name).Start, 4096)
}

func debugfs(t *testing.T, d *rig.Disk, name partition.Name, request string) {
	testenv.Run(t, "debugfs", "-w", "-R", request, fmt.Sprintf("%s?offset=%d", d.Path, d.Partition(name).Start))
}

// savedCopy gives the content of the one copy that a repair has saved under that name.
func savedCopy(t *testing.T, d *rig.Disk, name string) (content string) {
	t.Helper()
	d.Mount(partition.Data, func(dir string) {
		found, _ := filepath.Glob(dir + "/state/var/lib/osupgrade-saved/*-" + name + ".gz")
		if len(found) != 1 {
			t.Fatalf("the copies of %s are %q", name, found)
		}
		if info, err := os.Stat(found[0]); err != nil || info.Mode() != 0o600 {
			t.Errorf("the copy is not private: %v, %v", info, err)
		}
		z, err := gzip.NewReader(strings.NewReader(read(t, found[0])))
		testenv.Check(t, err)
		data, err := io.ReadAll(z)
		testenv.Check(t, err)
		content = string(data)
	})
	return content
}

func TestATornSuperblockOnDataIsMended(t *testing.T) {
	onBothLayouts(t, func(t *testing.T, layout api.Layout) {
		d := edited(t, layout)
		flip(t, d, partition.Data, mountTimeAt)
		torn := head(t, d, partition.Data)
		d.Run("status").Want(t, 0, "wrong checksum", "the next boot mends that")
		d.Run("doctor").Want(t, 1, "FAULT data", "wrong checksum")
		if head(t, d, partition.Data) != torn {
			t.Error("a command that only reads has written")
		}
		d.Run("repair").Want(t, 0, `mended: the superblock of partition "data"`)
		d.Run("doctor").Want(t, 0)

		flip(t, d, partition.Data, mountTimeAt)
		d.Advance(release(t, "3", shipped))
		if edit := d.Read(partition.Data, "deployments/3/etc/edit"); edit != "mine" {
			t.Errorf("/etc has %q", edit)
		}
	})
}

func TestDamageToDataGetsNoNewChecksum(t *testing.T) {
	t.Parallel()
	whole := edited(t, api.AB)
	for _, at := range []int64{groupInodesAt, uuidAt} {
		d := whole.Copy(t)
		flip(t, d, partition.Data, at)
		damaged := head(t, d, partition.Data)
		d.Run("repair").Want(t, 1, "all but the data partition is repaired", "repair --data")
		if head(t, d, partition.Data) != damaged {
			t.Errorf("the superblock was rewritten, with byte %d damaged", at)
		}
		d.Run("repair", "--data").Want(t, 0)
		if edit := d.Read(partition.Data, "deployments/2/etc/edit"); edit != "mine" {
			t.Errorf("/etc has %q", edit)
		}
	}

	// Only a check of the whole filesystem finds this.
	debugfs(t, whole, partition.Data, "unlink deployments/1/etc")
	flip(t, whole, partition.Data, mountTimeAt)
	whole.Run("repair").Want(t, 1, "repair --data")
	if whole.TryMount(whole.Partition(partition.Data), func(string) {}) == nil {
		t.Error("a filesystem that failed its check can be mounted")
	}
}

func TestE2fsckDestroysNoFileUnlessTold(t *testing.T) {
	t.Parallel()
	d := edited(t, api.AB)
	// The file's first extent now lies outside the filesystem.
	debugfs(t, d, partition.Data, "set_inode_field deployments/2/etc/edit block[5] 99999999")
	for range 2 {
		d.Run("repair", "--data").Want(t, 2, "would delete or cut", "extent", "add --yes")
	}
	d.Run("repair", "--data", "--yes").Want(t, 0)
	d.Run("repair", "--data").Want(t, 0)
}

// quarantined boots its newer deployment, which only the boot partition can tell.
func quarantined(t *testing.T) (d *rig.Disk, failed string) {
	d, failed = rig.Install(t, release(t, "1", shipped), api.Snapshots), release(t, "3", shipped)
	d.Advance(release(t, "2", shipped))
	d.Advance(failed)
	d.Want(0, "rollback")
	return d, failed
}

func TestADamagedSuperblockOnBootCostsNoRecord(t *testing.T) {
	t.Parallel()
	whole, failed := quarantined(t)
	const before = "3:failed:rolled-back *2:good 1:good"
	wantRecords := func(t *testing.T, d *rig.Disk) {
		d.WantState(before)
		d.Run("history").Want(t, 0, "installed", "rolled-back")
		d.Want(5, "upgrade", failed)
		d.Run("doctor").Want(t, 0)
	}
	t.Run("torn", func(t *testing.T) {
		d := whole.Copy(t)
		flip(t, d, partition.Boot, mountTimeAt)
		torn := head(t, d, partition.Boot)
		if d.WantState(before); d.GRUBView().Choice() != 2 || head(t, d, partition.Boot) != torn {
			t.Error("status has written, or GRUB starts another deployment")
		}
		d.Run("repair").Want(t, 0, `mended: the superblock of partition "boot"`)
		wantRecords(t, d)
		flip(t, d, partition.Boot, mountTimeAt)
		d.Want(5, "upgrade", failed)
		wantRecords(t, d)
	})
	t.Run("another UUID", func(t *testing.T) {
		d := whole.Copy(t)
		flip(t, d, partition.Boot, uuidAt)
		d.WantState(before)
		d.Run("repair").Want(t, 0, "kept its history and quarantine")
		wantRecords(t, d)
	})
	t.Run("a directory has lost its name", func(t *testing.T) {
		d := whole.Copy(t)
		debugfs(t, d, partition.Boot, "unlink records")
		d.Run("repair").Want(t, 0, "back from lost+found")
		wantRecords(t, d)
	})
	t.Run("a repair was cut short while it formatted", func(t *testing.T) {
		d := whole.Copy(t)
		for _, name := range []string{"records/state.json", "grub/grubenv"} {
			d.Write(partition.Data, "state/var/lib/osupgrade-saved/boot-files/"+name, d.Read(partition.Boot, name))
		}
		d.Overwrite(partition.Boot, zeros(32<<20))
		d.Run("repair").Want(t, 0, "kept its history and quarantine")
		wantRecords(t, d)
	})
	t.Run("zeroed, with the group descriptors", func(t *testing.T) {
		d, boot := whole.Copy(t), whole.Partition(partition.Boot)
		d.Overwrite(partition.Boot, zeros(8192))
		damaged := bytesAt(t, d, boot.Start, int(boot.Size))
		d.Run("repair").Want(t, 0, "kept its history and quarantine", "/var/lib/osupgrade-saved/")
		wantRecords(t, d)
		if savedCopy(t, d, "boot.img") != damaged {
			t.Error("the copy is not what the partition held")
		}
	})
}

func TestATornSuperblockOfASlotIsMended(t *testing.T) {
	t.Parallel()
	d := edited(t, api.AB)
	flip(t, d, partition.RootB, mountTimeAt)
	d.Run("repair").Want(t, 0, `mended: the superblock of partition "root-b"`)
	d.WantState("*2:good 1:good")
	d.Run("verify").Want(t, 0)
}

func TestRepairKeepsTheBootFilesThatItReplaces(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1", shipped), api.AB)
	files := map[string]string{"records/state.json": `{"format":1,"history":[`, "grub/grub.cfg": "# my own edit"}
	for name, content := range files {
		d.Write(partition.Boot, name, content)
	}
	d.Want(0, "repair")
	for name, content := range files {
		if kept := d.Read(partition.Boot, name+".damaged-1"); kept != content {
			t.Errorf("the copy of %s has %q", name, kept)
		}
	}
}

func TestConfirmTakesATrialThatIsNotTheNewest(t *testing.T) {
	t.Parallel()
	d := rig.Install(t, release(t, "1", shipped), api.Snapshots)
	d.Advance(release(t, "2", shipped))
	d.Advance(release(t, "3", shipped))
	d.Want(0, "rollback", "--to", "2")
	d.Want(0, "rollback", "--to", "1")
	d.Want(0, "repair", "--boot", "2")
	if r := d.Expect(0, "confirmed/confirmed", "confirm"); r.Deployment != 2 {
		t.Errorf("confirmed %+v", r)
	}
	if s := d.Status(); s.Next != 2 || s.Find(2).State != api.StateGood {
		t.Error(rig.Summary(s))
	}
}
