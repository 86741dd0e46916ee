package testmachine

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/state"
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
	m.start(func() string { return m.find(id) })
}

// start does what early boot does, in the tree that GRUB chooses.
func (m *Machine) start(choose func() (root string)) {
	m.World.tb.Helper()
	root, info := m.powerOn(choose)
	conflicts, err := m.dataDir().Ensure(info.ID, info.Parent, filepath.Join(root, "etc"), m.bootDir())
	m.World.check(err)
	phase, err := m.Node.Started(m.World.tb.Context(), conflicts)
	m.World.check(err)
	m.onTrial = phase == state.Trial
}

func (m *Machine) powerOn(choose func() string) (string, deployment.Info) {
	m.power.Lock()
	defer m.power.Unlock()
	root := choose()
	if root == "" {
		m.World.tb.Fatal("GRUB finds nothing to boot")
	}
	info := m.info(root)
	m.boots++
	m.GoingDown, m.agent, m.booted, m.version = false, nil, info.ID, info.Version
	return root, info
}

// BootID is the running kernel's.
func (m *Machine) BootID() string { return fmt.Sprint("boot-", m.boots) }

// choose does what grub.cfg does, until a system stays up.
func (m *Machine) choose() (root string) {
	grub := bootloader.At(string(m.bootDir()))
	order, err := grub.Order()
	m.World.check(err)
	for first := true; order.Trial != 0 && order.Tries > 0; first = false {
		order.Tries--
		m.World.check(grub.Set(order))
		if root = m.find(order.Trial); root == "" {
			break
		}
		version := m.info(root).Version
		if first {
			m.Tried = append(m.Tried, version)
		}
		if !strings.HasPrefix(version, "bad") {
			return root
		}
	}
	for _, id := range order.Good {
		if root = m.find(id); root != "" {
			return root
		}
	}
	return ""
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
