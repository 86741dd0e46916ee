package testmachine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/osupgrade/osupgrade/internal/boot"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/testkit/testgrub"
)

// Boot starts the machine, after a reboot or a power cut.
func (m *Machine) Boot() {
	m.World.tb.Helper()
	m.start(m.choose)
}

// BootFromMenu starts the deployment that a person picks in GRUB's menu.
func (m *Machine) BootFromMenu(id int) {
	m.World.tb.Helper()
	m.start(func() (testgrub.Choice, error) { return testgrub.Pick(id, m.trees()) })
}

// start runs the real init, and reboots if that gives a trial up.
func (m *Machine) start(choose func() (testgrub.Choice, error)) {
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

func (m *Machine) powerOn(choose func() (testgrub.Choice, error)) *kernel {
	m.power.Lock()
	defer m.power.Unlock()
	chosen, err := choose()
	m.World.check(err)
	m.boots++
	m.GoingDown, m.agent, m.booted, m.version = false, nil, chosen.ID, m.info(chosen.Tree).Version
	k, err := startKernel(m.dir, m.Path("/"), chosen.Tree, chosen.Args)
	m.World.check(err)
	return k
}

// BootID is the running kernel's.
func (m *Machine) BootID() string { return fmt.Sprint("boot-", m.boots) }

// choose runs GRUB until it starts a system that stays up.
func (m *Machine) choose() (testgrub.Choice, error) {
	for first := true; ; first = false {
		chosen, err := testgrub.Choose(string(m.bootDir()), m.trees())
		if err != nil || !chosen.Trial {
			return chosen, err
		}
		version := m.info(chosen.Tree).Version
		if first {
			m.Tried = append(m.Tried, version)
		}
		if !strings.HasPrefix(version, "bad") {
			return chosen, nil
		}
	}
}

func (m *Machine) trees() (trees []string) {
	for _, place := range places {
		trees = append(trees, m.store().path(place))
	}
	return trees
}

// find gives the tree of a deployment that GRUB would load, or "".
func (m *Machine) find(id int) string {
	chosen, _ := testgrub.Pick(id, m.trees())
	return chosen.Tree
}

func (m *Machine) info(root string) deployment.Info {
	info, err := deployment.Read(root)
	m.World.check(err)
	return info
}
