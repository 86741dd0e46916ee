package cli_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

const shimFile, grubFile, espScript, espCopy = "EFI/BOOT/BOOTX64.EFI", "EFI/BOOT/grubx64.efi", "EFI/BOOT/grub.cfg", "grub/esp.zip"

// esp is a disk's ESP, as mtools sees it.
type esp struct {
	*testing.T
	*rig.Disk
	image string
}

// signedNode has the host's shim and GRUB.
func signedNode(t *testing.T) esp {
	testenv.Need(t, "mcopy", "fsck.fat")
	d := biosNode(t)
	e := esp{t, d, fmt.Sprint(d.Path, "@@", d.Partition(partition.ESP).Start)}
	if e.get(grubFile) == "" {
		testenv.Missing(t, "shim-signed")
	}
	return e
}

func (e esp) get(name string) string {
	out, _ := exec.Command("mtype", "-i", e.image, "::"+name).Output()
	return string(out)
}

// put deletes the file if content is empty.
func (e esp) put(name, content string) {
	if content == "" {
		testenv.Run(e.T, "mdel", "-i", e.image, "::"+name)
	} else {
		testenv.Run(e.T, "mcopy", "-o", "-i", e.image, tree(e.T, "file", content)+"/file", "::"+name)
	}
}

func (e esp) wantMended(phrase string) {
	e.Helper()
	e.Disk.Run("doctor").Want(e.T, 1, "FAULT boot-code", phrase, "remedy: osupgrade repair")
	e.Disk.Run("repair").Want(e.T, 0, "mended", phrase)
	e.Disk.Run("doctor").Want(e.T, 0)
}

func (e esp) wantSoundFilesystem() {
	p, path := e.Partition(partition.ESP), e.TempDir()+"/esp"
	testenv.Check(e.T, os.WriteFile(path, []byte(bytesAt(e.T, e.Disk, p.Start, int(p.Size))), 0o600))
	testenv.Run(e.T, "fsck.fat", "-n", path)
}

func cutShort(s string) string { return s[:len(s)/2] }
func holed(s string) string    { return s[:len(s)/2] + zeros(512) + s[len(s)/2+512:] }
func deleted(string) string    { return "" }

func TestDamageOnTheESPIsSeenAndMended(t *testing.T) {
	e := signedNode(t)
	e.put("mine.txt", "the owner's")
	for _, c := range []struct {
		name   string
		damage func(string) string
		noCopy bool
	}{
		{shimFile, cutShort, false}, {shimFile, holed, false}, {grubFile, cutShort, false}, {grubFile, deleted, false},
		{"EFI/BOOT/mmx64.efi", deleted, false}, {espScript, cutShort, false}, {"EFI/debian/grub.cfg", holed, false},
		// As on a disk that an earlier release made.
		{shimFile, deleted, true}, {grubFile, holed, true},
	} {
		whole := e.get(c.name)
		if e.put(c.name, c.damage(whole)); c.noCopy {
			e.Remove(partition.Boot, espCopy)
		}
		if e.wantMended(c.name); e.get(c.name) != whole {
			t.Fatalf("%s is not as it was", c.name)
		}
	}
	e.Want(0, "repair", "--bootloader")
	if e.wantSoundFilesystem(); e.get("mine.txt") != "the owner's" {
		t.Error("the owner's file is gone")
	}
}

func TestAnUnsignedGRUBIsMendedFromItsCopy(t *testing.T) {
	e, path := signedNode(t), t.TempDir()+"/grub.efi"
	testenv.Run(t, "grub-mkimage", "-O", "x86_64-efi", "-p", "(,gpt2)/EFI/BOOT", "-o", path, "part_gpt", "fat", "ext2", "normal")
	plain := read(t, path)
	e.put(shimFile, plain)
	e.put(grubFile, "")
	// The image has no loader to offer, so this only takes the copy.
	e.Expect(0, "unchanged/nothing-to-repair", "repair")
	for _, damaged := range []string{plain[:8192] + zeros(512) + plain[8192+512:], cutShort(plain)} {
		e.put(shimFile, damaged)
		if e.wantMended(shimFile); e.get(shimFile) != plain {
			t.Fatal("GRUB is not as it was")
		}
	}
}

func TestAFullESPIsClearedWithACopy(t *testing.T) {
	e := signedNode(t)
	large, grub := testimage.Noise(1, 1<<20)+zeros(54<<20), e.get(grubFile)
	e.put("small.txt", "stays")
	e.put("EFI/a firmware update.cap", large)
	e.wantMended("the ESP is full")
	if savedCopy(t, e.Disk, "EFI_a firmware update.cap") != large || e.get("small.txt") != "stays" || e.get(grubFile) != grub {
		t.Error("a file is lost")
	}
	e.wantSoundFilesystem()

	e.Overwrite(partition.ESP, zeros(512))
	p := e.Partition(partition.ESP)
	damaged := bytesAt(t, e.Disk, p.Start, int(p.Size))
	if e.wantMended("the ESP's filesystem is damaged"); savedCopy(t, e.Disk, "esp.img") != damaged || e.get(grubFile) != grub {
		t.Error("the ESP was not saved, or GRUB is another")
	}
}
