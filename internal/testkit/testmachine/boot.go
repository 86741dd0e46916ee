package testmachine

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/boot"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// Boot starts the machine, after a reboot or a power cut.
func (m *Machine) Boot() {
	m.World.tb.Helper()
	m.start(m.choose)
}

// BootFromMenu starts the deployment that a person picks in GRUB's menu.
func (m *Machine) BootFromMenu(id int) {
	m.World.tb.Helper()
	m.start(func() choice { return choice{tree: m.find(id)} })
}

// choice is what GRUB starts.
type choice struct {
	tree  string
	trial bool
}

// start runs the real init, and reboots if that gives a trial up.
func (m *Machine) start(choose func() choice) {
	m.World.tb.Helper()
	k := m.powerOn(choose)
	init := boot.Init{Root: k.root, Node: m.Node, Disk: k.disk(string(m.bootDir()), string(m.dataDir())), Mounter: k, Kernel: k}
	if init.Prepare(m.World.tb.Context()) != nil {
		m.Boot()
		return
	}
	if k.degraded {
		m.World.tb.Fatal("init could not use the data directory: its log says why")
	}
	_, err := os.Stat(m.Path(live.TrialFile))
	m.onTrial = err == nil
}

// Path is where the running system has that file. It sees what init has mounted and written.
func (m *Machine) Path(name string) string { return filepath.Join(m.dir, "root", name) }

func (m *Machine) powerOn(choose func() choice) *kernel {
	m.power.Lock()
	defer m.power.Unlock()
	chosen := choose()
	if chosen.tree == "" {
		m.World.tb.Fatal("GRUB finds nothing to boot")
	}
	info := m.info(chosen.tree)
	m.boots++
	m.GoingDown, m.agent, m.booted, m.version = false, nil, info.ID, info.Version

	entry, err := bootloader.ReadEntry(chosen.tree)
	m.World.check(err)
	if chosen.trial {
		entry.Args = slices.Concat(entry.Args, entry.TrialArgs)
	}
	k, err := startKernel(m.dir, m.Path("/"), chosen.tree, entry.Args)
	m.World.check(err)
	return k
}

// BootID is the running kernel's.
func (m *Machine) BootID() string { return fmt.Sprint("boot-", m.boots) }

// choose does what grub.cfg does, until a system stays up.
func (m *Machine) choose() choice {
	grub := bootloader.At(string(m.bootDir()))
	order, err := grub.Order()
	m.World.check(err)
	for first := true; order.Trial != 0 && order.Tries > 0; first = false {
		order.Tries--
		m.World.check(grub.Set(order))
		tree := m.find(order.Trial)
		if tree == "" {
			break
		}
		version := m.info(tree).Version
		if first {
			m.Tried = append(m.Tried, version)
		}
		if !strings.HasPrefix(version, "bad") {
			return choice{tree: tree, trial: true}
		}
	}
	for _, id := range order.Good {
		if tree := m.find(id); tree != "" {
			return choice{tree: tree}
		}
	}
	return choice{}
}

// find gives the tree of a deployment that GRUB would load, or "".
func (m *Machine) find(id int) string {
	for _, place := range places {
		root := m.store().path(place)
		if entry, err := bootloader.ReadEntry(root); err == nil && entry.ID == id && bootloader.CheckEntry(root) == nil {
			return root
		}
	}
	return ""
}

func (m *Machine) info(root string) deployment.Info {
	info, err := deployment.Read(root)
	m.World.check(err)
	return info
}
