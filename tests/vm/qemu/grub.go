package qemu

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
)

// What GRUB prints while it offers its menu, while that waits, and when it hands over to a kernel.
const (
	OfferPattern   = `Press Esc for the menu`
	MenuPattern    = `executed automatically in`
	BootingPattern = `osupgrade: booting deployment (\d+)\s`
)

// GRUBChoice runs a machine only until GRUB has loaded a deployment's kernel and
// initramfs, and returns that deployment and the console. A try that GRUB counts
// stays on the disk, unless c.Discard is set.
func GRUBChoice(tb testing.TB, c Config) (deployment int, console string, err error) {
	tb.Helper()
	m := Start(tb, c)
	defer m.PowerOff()
	if _, err = m.Console.Wait(OfferPattern+"|"+MenuPattern+`|grub( rescue)?> `, Patience); err == nil {
		m.Console.Send("\r") // the default entry, without the wait, where a menu is shown
		var match []string
		if match, err = m.Console.Wait(BootingPattern+`|nothing on this disk boots|grub( rescue)?> `, Patience); err == nil {
			deployment, _ = strconv.Atoi(match[1])
		}
	}
	if deployment == 0 {
		m.PowerOff()
		return 0, m.Console.Text(), errors.Join(err, fmt.Errorf("GRUB booted nothing:\n%s\nQEMU: %s", m.Console.Tail(20), &m.stderr), m.exit)
	}
	return deployment, m.Console.Text(), nil
}

// OpenMenu does what a person would at the console, as GRUB starts.
func (m *Machine) OpenMenu() {
	m.Console.Expect(OfferPattern)
	m.Console.Send("\x1b")
	m.Console.Expect(MenuPattern)
}
