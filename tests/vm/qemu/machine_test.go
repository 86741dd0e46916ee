package qemu_test

import (
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// bootSector prints B, and waits for a key. It reboots the machine for r, and powers it off for any other.
const bootSector = "" +
	"\xba\xf8\x03\xb0B\xee" + // mov dx, 0x3f8; mov al, 'B'; out dx, al
	"\xb2\xfd\xec\xa8\x01\x74\xfb" + // mov dl, 0xfd; wait: in al, dx; test al, 1; jz wait
	"\xb2\xf8\xec\x3cr\x75\x08" + // mov dl, 0xf8; in al, dx; cmp al, 'r'; jne off
	"\xba\xf9\x0c\xb0\x06\xee\xeb\xfe" + // mov dx, 0xcf9; mov al, 6; out dx, al; jmp $
	"\xba\x04\x06\xb8\x00\x20\xef\xeb\xfe" // off: mov dx, 0x604; mov ax, 0x2000; out dx, ax; jmp $

func bootDisk(t *testing.T) string {
	disk, content := t.TempDir()+"/disk.img", make([]byte, 1<<20)
	copy(content, bootSector)
	copy(content[510:], "\x55\xaa")
	testenv.Check(t, os.WriteFile(disk, content, 0o644))
	return disk
}

func TestASavedGuestGoesOnWhereItWasAndCanReboot(t *testing.T) {
	c, memory := qemu.Config{Disks: []string{bootDisk(t)}, MemoryMB: 32}, t.TempDir()+"/memory"
	m := qemu.Start(t, c)
	m.Console.Expect("B")
	m.Save(t, memory)
	m = qemu.Resume(t, c, memory)
	m.Console.Send("r")
	m.Console.Expect("B")
	m.Console.Send("o")
	if _, err := m.Console.Wait("B", qemu.Patience); err == nil || m.Console.Text() != "B" {
		t.Errorf("want one boot, and the console has %q", m.Console.Text())
	}
}

func TestAGuestComesBackAfterARebootButNotAfterAPowerOff(t *testing.T) {
	disk := bootDisk(t)
	for _, discard := range []bool{false, true} {
		m := qemu.Start(t, qemu.Config{Disks: []string{disk}, MemoryMB: 32, Discard: discard})
		for _, key := range []string{"r", "r", "o"} {
			m.Console.Expect("B")
			m.Console.Send(key)
		}
		if _, err := m.Console.Wait("B", qemu.Patience); err == nil || !strings.Contains(err.Error(), "the machine stopped") {
			t.Errorf("after the power-off: %v", err)
		}
	}
}
