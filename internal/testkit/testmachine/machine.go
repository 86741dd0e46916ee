// Package testmachine is a machine of plain directories, under the real flow and the real init.
// It fakes only the outside world: GRUB at power-on, the kernel, whether a release boots
// and is healthy, and the reboot.
package testmachine

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/host/cluster"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Machine is one node of a World.
type Machine struct {
	// Node is the flow as a person or a boot has it. It runs no Hook.
	Node   *flow.Node
	World  *World
	Config config.Config
	// Connect is agent.Connect if nil. Whatever it makes reboots this Machine.
	Connect func(config.Reboot, string) (reboot.Coordinator, error)
	// Hook may call Kill. It runs before and after an agent opens the machine,
	// sets the boot order, commits or removes a tree, or calls its coordinator.
	Hook func()

	// Cluster, if set, is noted at an arming, and checked in a trial and a soak.
	Cluster *cluster.Duty

	Inhibited bool
	// Sick fails a health check, whatever the version.
	Sick bool
	// GoingDown is set from a reboot's start until Boot.
	GoingDown bool
	// Tried lists the version of each Boot that began with a trial.
	Tried []string
	// Reboots counts those that an agent asked for, and Stagings how often one
	// opened the store to write.
	Reboots, Stagings int

	dir   string
	agent *agent.Agent

	// power keeps a Boot from falling inside another goroutine's command.
	power   sync.RWMutex
	boots   int
	booted  int
	version string
	onTrial bool
	// extraChecks are those of the Confirm that is running.
	extraChecks []health.Check
}

// New makes a machine that runs version 1, and follows the World's tag every hour.
func New(world *World) *Machine {
	world.tb.Helper()
	c := config.Default()
	c.Image, c.Interval = world.Image("1"), time.Hour
	return Install(world, c)
}

// Install makes a machine that runs the configuration's image.
func Install(world *World, c config.Config) *Machine {
	world.tb.Helper()
	dir, err := os.MkdirTemp(world.dir, "machine-")
	world.check(err)
	m := &Machine{World: world, Config: c, Hook: func() {}, dir: dir}
	m.Node = m.newNode(opener{m})
	_, err = m.Node.Install(world.tb.Context(), flow.Installation{Image: c.Image, Config: c, Name: dir, Prepare: m.prepare})
	world.check(err)
	// The megabyte that is held in reserve would be most of a machine's memory.
	world.check(os.Truncate(filepath.Join(m.Records(), "reserve"), 0))
	m.Boot()
	return m
}

func (m *Machine) bootDir() persist.Boot { return persist.Boot(filepath.Join(m.dir, "boot")) }
func (m *Machine) dataDir() persist.Dir  { return persist.Dir(filepath.Join(m.dir, "data")) }
func (m *Machine) store() Store          { return Store(filepath.Join(m.dir, "store")) }

// Records is the directory of the node's records, and of the agent's and the job's.
func (m *Machine) Records() string { return m.bootDir().Records() }

// Run stands for /run/osupgrade.
func (m *Machine) Run() string { return filepath.Join(m.dir, "run") }

// Etc is the running system's /etc.
func (m *Machine) Etc() string { return m.dataDir().Etc(m.booted) }

// Root is the running system's tree.
func (m *Machine) Root() string { return m.find(m.booted) }

// Version is the running system's.
func (m *Machine) Version() string { return m.version }

// OnTrial reports whether the running system has yet to be confirmed.
func (m *Machine) OnTrial() bool { return m.onTrial }

// Status is `osupgrade status`.
func (m *Machine) Status() api.Status {
	m.World.tb.Helper()
	status, err := m.Node.Status(m.World.tb.Context())
	m.World.check(err)
	return status
}

// Confirm is the unit that judges a trial, and reboots out of one that fails.
func (m *Machine) Confirm(extra ...health.Check) {
	m.World.tb.Helper()
	m.extraChecks = extra
	defer func() { m.extraChecks = nil }()
	if _, err := m.Node.Confirm(m.World.tb.Context(), true); errors.Is(err, flow.ErrFellBack) {
		m.GoingDown = true
	} else {
		m.World.check(err)
	}
}
