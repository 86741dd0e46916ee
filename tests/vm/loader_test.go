package vm_test

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
	"github.com/osupgrade/osupgrade/tests/vm/writelog"
)

// newerLoader is Debian 13's shim, GRUB and MokManager. A node is installed with the host's.
func newerLoader(t *testing.T) (files []vm.File) {
	for _, name := range []string{"usr/lib/shim/shimx64.efi.signed", "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed", "usr/lib/shim/mmx64.efi.signed"} {
		_, data, err := debian.Loader13.ReadFile(t.Context(), name)
		testenv.Check(t, err)
		files = append(files, vm.File{Path: name, Data: string(data)})
	}
	if host, _ := os.ReadFile("/" + files[1].Path); string(host) == files[1].Data {
		t.Skip("this host's own GRUB is Debian 13's, so there is no newer one to bring")
	}
	return files
}

// loaderOn hashes those of the three programs that are there, as mtools reads them.
func loaderOn(t *testing.T, disk string) [sha256.Size]byte {
	start, _ := vm.ESP.Extent(t, disk)
	esp := fmt.Sprint(disk, "@@", start)
	present := strings.ToLower(testenv.Run(t, "mdir", "-b", "-i", esp, "::EFI/BOOT"))
	var all []byte
	for _, name := range []string{"bootx64.efi", "grubx64.efi", "mmx64.efi"} {
		if strings.Contains(present, name) {
			all = append(all, testenv.Run(t, "mtype", "-i", esp, "::EFI/BOOT/"+name)...)
		}
	}
	return sha256.Sum256(all)
}

// An older osupgrade installs the disk, so its stub and its grub.cfg are replaced too.
func TestPowerCutsWhileTheLoaderIsReplaced(t *testing.T) {
	vm.Long(t)
	lab, newer := vm.NewLab(t, debian.Small), newerLoader(t)
	today := lab.Binary()
	lab.UseBinary(testenv.FirstRelease.Binary(t))
	v1 := lab.Release("1.0.0")
	n := lab.Install(v1, vm.Options{Machine: qemu.Config{Firmware: qemu.SecureBoot}})
	lab.UseBinary(today)
	before, after := loaderOn(t, n.Disk), sha256.Sum256([]byte(newer[0].Data+newer[1].Data+newer[2].Data))
	v2 := lab.Release("2.0.0", append(newer, vm.Script("usr/lib/osupgrade/health.d/gate", "test -e /run/go-on"))...)
	n.Upgrade(v2)

	rec := &recording{installed: n.Disk + ".installed"}
	vm.CopyDisk(t, rec.installed, n.Disk)
	n.Config.WriteLog = n.Disk + ".log"
	var err error
	rec.log, err = os.Create(n.Config.WriteLog)
	testenv.Check(t, err)
	defer rec.log.Close()
	rec.do(t, step{}, func() {
		bootInto(n, 2)
		wantIn(t, n.Run("osupgrade doctor | tr -s '[:space:]' ' '"), "once their deployment is confirmed")
	})
	if loaderOn(t, n.Disk) != before {
		t.Fatal("the loader was replaced during the trial")
	}
	rec.do(t, step{}, func() {
		n.Run("touch /run/go-on")
		n.WantVersion(v2)
		n.Run("sync")
	})
	if loaderOn(t, n.Disk) != after {
		n.Fatalf("the loader was not replaced")
	}

	t.Log("the new loader refuses nothing that is kept, and a rollback leaves it there")
	n.Run("osupgrade rollback")
	rebootInto(n, 1)
	n.WantVersion(v1)
	n.Run("dmesg | grep -q 'Secure boot enabled' && osupgrade doctor")
	n.PowerCut()
	if n.Offline("repair", "--bootloader"); loaderOn(t, n.Disk) != after {
		t.Fatal("the loader was lowered")
	}

	rec.checkLoaderCuts(t, before, after)
}

// checkLoaderCuts cuts the power around each flush that writes to the ESP or, after the first of those, to boot.
func (rec *recording) checkLoaderCuts(t *testing.T, before, after [sha256.Size]byte) {
	writesTo := func(p vm.Partition, e writelog.Epoch) bool {
		start, size := p.Extent(t, rec.installed)
		return slices.ContainsFunc(e, func(w writelog.Write) bool { return w.Offset >= start && w.Offset < start+size })
	}
	r, flushed, state := rand.New(rand.NewPCG(testenv.Seed(t), 0)), rec.installed, rec.installed+".cut"
	begun, counts := false, map[[sha256.Size]byte]int{}
	for _, epoch := range rec.epochs {
		if begun = begun || writesTo(vm.ESP, epoch); writesTo(vm.ESP, epoch) || begun && writesTo(vm.Boot, epoch) {
			cuts := []writelog.Epoch{epoch}
			if len(epoch) > 1 {
				cuts = append(cuts, epoch.Subset(r))
			}
			// A write of the FAT or of a directory that stops after its first sector.
			if i := slices.IndexFunc(epoch, func(w writelog.Write) bool { return w.Length > sector && writesTo(vm.ESP, writelog.Epoch{w}) }); i >= 0 {
				cuts = append(cuts, slices.Concat(epoch[:i], writelog.Epoch{epoch[i].Part(epoch[i].Offset, epoch[i].Offset+sector)}))
			}
			for _, writes := range cuts {
				vm.CopyDisk(t, state, flushed)
				rec.replay(t, state, writes)
				counts[loaderOn(t, state)]++
				if id, console, err := qemu.GRUBChoice(t, qemu.Config{Disks: []string{state}, Firmware: qemu.SecureBoot, Discard: true}); id != 2 {
					t.Errorf("GRUB starts deployment %d: %v\n%s", id, err, console)
				}
			}
		}
		rec.replay(t, flushed, epoch)
	}
	if len(counts) != 2 || counts[before] == 0 || counts[after] == 0 {
		t.Errorf("the states have %d different loaders, and should have the old and the new", len(counts))
	}
	t.Logf("%d states with the old loader, and %d with the new", counts[before], counts[after])
}
