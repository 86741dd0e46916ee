package cli_test

import (
	"encoding/binary"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

const (
	diskEnd  = 2 << 30 // as rig.Install makes it
	coreAt   = 1 << 20
	biosCopy = "grub/bios.img"
)

func zeros(n int) string { return strings.Repeat("\x00", n) }

func biosNode(t *testing.T) *rig.Disk {
	testenv.Need(t, "sgdisk")
	if runtime.GOARCH != "amd64" {
		t.Skip("only amd64 has a BIOS")
	}
	t.Parallel()
	return rig.Install(t, release(t, "1"), api.AB)
}

func bytesAt(t *testing.T, d *rig.Disk, at int64, n int) string {
	f, err := os.Open(d.Path)
	testenv.Check(t, err)
	defer f.Close()
	data := make([]byte, n)
	_, err = f.ReadAt(data, at)
	testenv.Check(t, err)
	return string(data)
}

// ends is the MBR, both GPTs and the bios partition.
func ends(t *testing.T, d *rig.Disk) string {
	return bytesAt(t, d, 0, 2<<20) + bytesAt(t, d, diskEnd-1<<20, 1<<20)
}

// wantMended checks that damage is seen, and that repair puts back every byte.
func wantMended(t *testing.T, d *rig.Disk, at int64, damage, phrase string) {
	t.Helper()
	before := ends(t, d)
	d.Poke(d.Path, at, damage)
	d.Run("status", "--json").Want(t, 0, phrase)
	d.Run("doctor").Want(t, 1, phrase, "osupgrade repair")
	d.Run("repair").Want(t, 0, "mended", phrase)
	if ends(t, d) != before {
		t.Fatalf("the disk is not as it was before the damage at %d", at)
	}
}

func wantWhole(t *testing.T, d *rig.Disk) {
	t.Helper()
	if out := testenv.Run(t, "sgdisk", "--verify", d.Path); !strings.Contains(out, "No problems found") || strings.Contains(out, "corrupt") {
		t.Error(out)
	}
	d.Run("doctor").Want(t, 0)
	d.Expect(0, "unchanged/nothing-to-repair", "repair")
}

func TestTableAndBootCodeAreMended(t *testing.T) {
	d := biosNode(t)
	coreEnd := coreAt + int64(len(d.Read(partition.Boot, biosCopy))) - 440 - 32
	for _, c := range []struct {
		at             int64
		damage, phrase string
	}{
		{512, zeros(512), "primary GPT"},
		{1024 + 300, "rot", "primary GPT"},
		{diskEnd - 512, zeros(512), "backup GPT"},
		{diskEnd - 33*512, "rot", "backup GPT"},
		{446, zeros(64), "protective MBR"},
		{510, zeros(2), "protective MBR"},
		{200, "rot", "code in the MBR"},
		{coreAt + 20, "rot", "core image"},
		{coreAt + 1500, "rot", "core image"},
		{coreAt + 100000, "rot", "core image"},
		{coreEnd - 2, "ro", "core image"},
		{0, zeros(2 << 20), "core image"},
	} {
		wantMended(t, d, c.at, c.damage, c.phrase)
	}
	wantWhole(t, d)
}

func TestMendingKeepsAGrownDiskAndAnOwnersPartition(t *testing.T) {
	d := biosNode(t)
	testenv.Check(t, os.Truncate(d.Path, 3<<30))
	d.Run("doctor").Want(t, 0)
	wantMended(t, d, 512, zeros(33*512), "primary GPT")
	wantMended(t, d, diskEnd-512, zeros(512), "backup GPT")

	testenv.Run(t, "sgdisk", "--move-second-header", "--new=9:2100M:+100M", "--change-name=9:mine", "--attributes=9:set:60", d.Path)
	wantMended(t, d, 512, zeros(33*512), "primary GPT")
	backup := bytesAt(t, d, 3<<30-33*512, 33*512)
	wantMended(t, d, 3<<30-33*512, zeros(33*512), "backup GPT")
	if bytesAt(t, d, 3<<30-33*512, 33*512) != backup {
		t.Error("the backup is not as sgdisk wrote it")
	}
	wantWhole(t, d)
}

func TestATableBeyondRepairIsNamedAndLeftAlone(t *testing.T) {
	d := biosNode(t)
	short, reused := d.Copy(t), d.Copy(t)
	testenv.Check(t, os.Truncate(short.Path, diskEnd-4096))
	short.Expect(1, "error/table-damaged", "repair")

	// Another system's image was written over the head, and our backup is a leftover.
	reused.Poke(reused.Path, 0, zeros(450)+"\x83"+zeros(59)+"\x55\xaa"+zeros(512))
	before := ends(t, reused)
	if reused.Want(1, "repair"); ends(t, reused) != before {
		t.Error("repair wrote over a DOS partition table")
	}

	d.Poke(d.Path, 0, zeros(1024))
	d.Poke(d.Path, diskEnd-512, zeros(512))
	for _, command := range []string{"status", "doctor", "repair"} {
		d.Run(command).Want(t, 1, "both copies of the GPT")
	}
}

func TestBootCodeWithNoCopy(t *testing.T) {
	d := biosNode(t)
	saved := d.Read(partition.Boot, biosCopy)
	d.Remove(partition.Boot, biosCopy)
	wantWhole(t, d)
	if d.Read(partition.Boot, biosCopy) != saved {
		t.Fatal("the copy that repair took is not the one that install made")
	}
	for _, at := range []int64{0, coreAt, coreAt + 1024, coreAt + 512*200} {
		d.Write(partition.Boot, biosCopy, saved[:5000]+"rot"+saved[5003:])
		wantMended(t, d, at, zeros(512), "BIOS")
	}
	d.Overwrite(partition.Boot, zeros(4096))
	d.Overwrite(partition.BIOS, zeros(1<<20))
	d.Run("doctor").Want(t, 1)
	d.Run("repair").Want(t, 0, "core image")
	wantWhole(t, d)
}

func TestAnotherWholeCoreIsNotMendedBack(t *testing.T) {
	d := biosNode(t)
	path := t.TempDir() + "/core.img"
	testenv.Run(t, "grub-mkimage", "--format", "i386-pc", "--prefix", "/other", "--output", path, "biosdisk", "part_gpt")
	core := []byte(read(t, path))
	binary.LittleEndian.PutUint64(core[0x1f4:], coreAt/512+1)
	d.Overwrite(partition.BIOS, string(core))
	wantMended(t, d, 0, zeros(440), "code in the MBR")
	wantMended(t, d, coreAt+9000, "rot", "core image")
	wantWhole(t, d)
}
