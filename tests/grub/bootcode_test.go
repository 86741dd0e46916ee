package grub_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/tests/rig"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// What doctor and docs/recovery.md say of each damage is what firmware does.
func TestDamagedTableAndBootCode(t *testing.T) {
	vm.Long(t)
	whole := rig.Install(t, release(t, kernelHeader, "1.0"), api.AB)
	// How each firmware, or GRUB, gives up.
	const stuck = `grub rescue> |No bootable device|Shell> |UEFI Interactive Shell|No bootable option|Start PXE`
	for _, c := range []struct {
		name       string
		at, length int64
		bios, uefi bool
	}{
		{"primary GPT", 512, 33 * 512, false, true},
		{"backup GPT", 2<<30 - 33*512, 33 * 512, true, true},
		{"protective MBR", 446, 66, false, false},
		{"MBR's code", 0, 440, false, true},
		{"core", 1 << 20, 1 << 20, false, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := whole.Copy(t)
			d.Poke(d.Path, c.at, strings.Repeat("\x00", int(c.length)))
			for firmware, boots := range map[qemu.Firmware]bool{qemu.BIOS: c.bios, qemu.UEFI: c.uefi} {
				m := qemu.Start(t, qemu.Config{Disks: []string{d.Path}, Firmware: firmware, Discard: true, MemoryMB: 256})
				patience := qemu.Patience
				if !boots {
					patience = 15 * time.Second // zeroed code hangs without a word
				}
				match, _ := m.Console.Wait(qemu.OfferPattern+"|"+stuck, patience)
				if m.PowerOff(); slices.Contains(match, qemu.OfferPattern) != boots {
					t.Errorf("on %s, want a boot: %v\n%s", firmware, boots, m.Console.Tail(10))
				}
			}
			d.Want(0, "repair")
			bootState{boots: []int{1}}.check(t, disks{confirmed: d}, qemu.BIOS)
		})
	}
}
