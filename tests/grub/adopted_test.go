package grub_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// The machine's own menus. Each entry only says that it has started.
const (
	menuStart = "serial\nterminal_input serial\nterminal_output serial\nset timeout=0\nfunction started { echo \"started $1.\"; halt; }\n"
	menuEnd   = "menuentry Firmware { started firmware; }\nsource $prefix/custom.cfg\n"

	debianMenu = `menuentry Newer { started newer; }
submenu Advanced --id advanced {
	menuentry Newer { started newer; }
	menuentry Older --id older { started older; }
}
`
	// The function stands in for Fedora's command, which lists each kernel only once. It also fills the
	// screen, as the errors of several deployments would.
	fedoraMenu = `set pager=1
function blscfg {
	if [ -n "$listed" ]; then for a in 1 2 3 4 5 6; do for b in 1 2 3 4 5; do echo; done; done; fi
	if [ -z "$listed" ]; then
		set listed=1
		export listed
		menuentry Newer --id newer { started newer; }
		menuentry Older --id older { started older; }
	fi
	return 0
}
blscfg
`
)

const bootUUID = "0b007000-0000-4000-8000-000000000001"

// adoptedBoot makes the /boot of an adopted machine, as a disk. Its deployment 2 has a damaged initramfs.
func adoptedBoot(t *testing.T, menu string, hasBLSFiles bool, order bootloader.Order) string {
	testenv.NeedRoot(t)
	testenv.Need(t, "mmdebstrap", "mke2fs")
	_, kernel, err := debian.Small.ReadFile(t.Context(), "boot/vmlinuz-*")
	testenv.Check(t, err)
	m := adopted.Layout{RootDir: t.TempDir(), BootDir: t.TempDir(), Record: adopted.Record{Boot: &volume.Volume{UUID: bootUUID}, Menu: "grub/grub.cfg"}}
	const entry = "osupgrade/entries/2"
	files := map[string]string{m.Menu: menu, entry + "/kernel": string(kernelHeader(kernel)), entry + "/initramfs": "whole", entry + "/.osupgrade/osupgrade": "init"}
	if hasBLSFiles {
		files["loader/entries/newer.conf"], files["loader/entries/older.conf"] = "title Newer\n", "title Older\n"
	}
	for name, content := range files {
		path := filepath.Join(m.BootDir, name)
		testenv.Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
	}
	tree := filepath.Join(m.BootDir, entry)
	testenv.Check(t, errors.Join(m.Begin(time.Now()), bootloader.Hooked(m.Counter()).Set(order),
		bootloader.PrepareEntry(tree, "kernel", "initramfs"), bootloader.SealEntry(tree, bootloader.Entry{ID: 2, Args: []string{"ro"}}),
		os.WriteFile(tree+"/.osupgrade/initrd", []byte("rotten"), 0o644)))
	disk := t.TempDir() + "/boot.img"
	testenv.Run(t, "mke2fs", "-q", "-t", "ext2", "-U", bootUUID, "-d", m.BootDir, disk, "8M")
	return disk
}

func TestADamagedDeploymentFallsBackToTheOldSystemsDefault(t *testing.T) {
	testenv.Need(t, "grub-mkimage")
	program := t.TempDir() + "/core.img"
	testenv.Run(t, "grub-mkimage", append([]string{"--format=i386-pc", "--prefix=(hd0)/grub", "--output", program},
		strings.Fields("biosdisk ext2 serial normal configfile loadenv test echo search regexp hashsum gcry_crc all_video gzio linux halt")...)...)
	trial, good := bootloader.Order{Good: []int{1}, Trial: 2, Tries: 2}, bootloader.Order{Good: []int{2, 1}}
	for _, c := range []struct {
		name, menu, defaultEntry string
		hasBLSFiles              bool
		order                    bootloader.Order
		want                     string
	}{
		{"Debian", debianMenu, "advanced>older", false, trial, "older"},
		{"Debian, with files that systemd-boot has left", debianMenu, "advanced>older", true, good, "older"},
		{"Fedora, in a trial", fedoraMenu, "", true, trial, "newer"},
		{"Fedora, with the second kernel as its default", fedoraMenu, "1", true, good, "older"},
		{"Fedora, with a default that is gone", fedoraMenu, "removed", true, good, "newer"},
		{"Fedora, with a number past its kernels", fedoraMenu, "7", true, good, "newer"},
	} {
		t.Run(c.name, func(t *testing.T) {
			disk := adoptedBoot(t, menuStart+"set default='"+c.defaultEntry+"'\n"+c.menu+menuEnd, c.hasBLSFiles, c.order)
			m := qemu.Start(t, qemu.Config{Disks: []string{disk}, MemoryMB: 128, Args: []string{"-kernel", program}})
			const pause = "Press any key" // GRUB would wait ten seconds
			match := []string{pause}
			for match[0] == pause {
				if match = m.Console.Expect(pause + `|started (\w+)\.|GNU GRUB|MORE|` + qemu.BootingPattern); match[0] == pause {
					m.Console.Send(" ")
				}
			}
			if console := m.Console.Text(); match[1] != c.want || !strings.Contains(console, "deployment 2 is damaged") || strings.Contains(console, "nothing on this disk boots") {
				t.Errorf("want the %s kernel of the old system:\n%s", c.want, console)
			}
		})
	}
}
