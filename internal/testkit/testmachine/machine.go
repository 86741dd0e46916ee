// Package testmachine simulates what is under an agent: a disk, a registry and
// a reboot, in no time. The agent, its record and its coordinator are real, and
// the deployments follow the real state model.
package testmachine

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// World is what machines share. It changes only between their steps.
type World struct {
	Now time.Time
	// Tag is the version that the tracked tag points at. One that starts with
	// "bad" does not boot, and one that starts with "iso" is refused.
	Tag string
}

// Machine runs version 1 at first.
type Machine struct {
	state.State
	World  *World
	Config config.Config
	// Dir holds the agent's files.
	Dir string
	// Connect is agent.Connect if nil. Whatever it makes reboots this Machine.
	Connect func(config.Reboot, string) (reboot.Coordinator, error)
	// Hook runs before and after all that the agent does, and may call Kill.
	Hook func()

	Inhibited bool
	// GoingDown is set from a reboot's start until Boot.
	GoingDown bool
	// Tried lists the versions that were booted as trials.
	Tried             []string
	Reboots, Stagings int

	agent *agent.Agent
	boots int
}

// New makes a machine that follows the World's tag every hour.
func New(world *World, dir string) *Machine {
	m := &Machine{World: world, Dir: dir, Config: config.Default(), Hook: func() {}}
	m.Config.Image, m.Config.Interval = "registry.example/os:stable", time.Hour
	m.Now = world.Now
	m.Confirm(m.Add(m.info("1"), ""), "")
	m.Boot()
	return m
}

func (m *Machine) info(version string) deployment.Info {
	digest := "sha256:" + version
	return deployment.Info{ID: m.LastID + 1, Parent: m.Booted, Version: version, Digest: digest, Resolved: digest, ConfigDigest: "sha256:config-" + version}
}

// Boot does what GRUB does, after a reboot or a power cut.
func (m *Machine) Boot() {
	m.boots++
	m.GoingDown, m.agent, m.BootID = false, nil, fmt.Sprint("boot-", m.boots)
	next := m.Next()
	if next.Info.ID == m.Order.Trial {
		m.Tried = append(m.Tried, next.Info.Version)
		if m.Order.Tries--; strings.HasPrefix(next.Info.Version, "bad") {
			m.Order.Tries, next = 0, m.Default()
		}
	}
	m.Booted = next.Info.ID
	m.Settle(false)
}

// OnTrial reports whether the running system has yet to be confirmed.
func (m *Machine) OnTrial() bool { return m.Phase(m.Current()) == state.Trial }

// Version is the running system's.
func (m *Machine) Version() string { return m.Current().Info.Version }

// Command is an agent as a command has it: new, and polling nothing.
func (m *Machine) Command() *agent.Agent {
	a := &agent.Agent{
		Node: disk{m}, BootID: m.BootID, Records: m.Dir, Run: m.Dir, Connect: m.connect,
		Clock: func() time.Time { return m.World.Now }, Show: func(agent.Report) {},
	}
	a.Configure(m.Config)
	return a
}

// Agent is the service's, which is started if need be.
func (m *Machine) Agent() *agent.Agent {
	if m.agent == nil {
		m.agent = m.Command()
		m.agent.Find = func(context.Context, config.Config, api.Deployment) (agent.Release, error) {
			return agent.Release{Image: m.World.Tag, Resolved: "sha256:" + m.World.Tag, Pinned: m.World.Tag}, nil
		}
	}
	return m.agent
}

// Step lets the service take a step, and reports whether it lived through it.
func (m *Machine) Step(ctx context.Context) (r agent.Report, lived bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		r, lived = m.Agent().Step(ctx), true
	}()
	if <-done; !lived {
		m.agent = nil
	}
	return r, lived
}

// Kill ends the step that calls it, on the spot: only its lock is let go.
func Kill() { runtime.Goexit() }

func (m *Machine) connect(settings config.Reboot) (reboot.Coordinator, error) {
	connect := m.Connect
	if connect == nil {
		connect = agent.Connect
	}
	c, err := connect(settings, m.BootID)
	return coordinator{c, m}, err
}

type coordinator struct {
	reboot.Coordinator
	m *Machine
}

func (c coordinator) Acquire(ctx context.Context, t reboot.Target) error {
	c.m.Hook()
	defer c.m.Hook()
	return c.Coordinator.Acquire(ctx, t)
}

func (c coordinator) Release(ctx context.Context, t reboot.Target, o reboot.Outcome) error {
	c.m.Hook()
	defer c.m.Hook()
	return c.Coordinator.Release(ctx, t, o)
}

func (c coordinator) Reboot(ctx context.Context) error {
	c.m.Hook()
	defer c.m.Hook()
	if kured, ok := c.Coordinator.(reboot.Kured); ok {
		return kured.Reboot(ctx)
	}
	if c.m.Inhibited {
		return reboot.Waitf(reboot.ReasonInhibitor, "the shutdown inhibitor of a backup")
	}
	if !c.m.GoingDown {
		c.m.GoingDown = true
		c.m.Reboots++
	}
	return nil
}

// disk is the Machine as an agent.Node.
type disk struct{ *Machine }

func (d disk) Peek(context.Context) (api.Status, error) {
	s := api.Status{Booted: new(d.Booted), Next: d.Next().Info.ID, Tracking: api.Tracking{Paused: d.Paused != nil}}
	for _, each := range d.Deployments {
		i, failure := each.Info, cmp.Or(each.Failure, &state.Failure{})
		s.Deployments = append(s.Deployments, api.Deployment{
			ID: i.ID, State: d.Phase(each), Version: i.Version, Digest: i.Digest, Resolved: i.Resolved, ConfigDigest: i.ConfigDigest,
			Reason: failure.Reason, Message: failure.Message,
		})
	}
	for _, b := range d.Blocks {
		s.Quarantine = append(s.Quarantine, api.Quarantine{Digest: b.Info.Digest})
	}
	return s, nil
}

func (d disk) Upgrade(_ context.Context, request flow.Request) (api.Result, error) {
	d.Hook()
	defer d.Hook()
	return d.Stage(request.Image)
}

// Stage is `osupgrade upgrade --stage-only`.
func (m *Machine) Stage(version string) (api.Result, error) {
	m.Stagings++
	info, pending := m.info(version), m.Pending()
	if strings.HasPrefix(version, "iso") {
		return api.Result{}, fault.Refused.Errorf("iso-image", "it carries an ISO")
	}
	if err := m.Blocked(info, true); err != nil {
		return api.Result{}, err
	}
	if pending != nil && pending.Info.Version == version {
		return api.Result{Outcome: api.Staged, Deployment: pending.Info.ID}, nil
	}
	if pending != nil {
		m.Drop(pending.Info.ID)
	}
	if version == m.Version() {
		return api.Result{Outcome: api.Unchanged}, nil
	}
	for _, d := range m.Surplus(1) {
		m.Drop(d.Info.ID)
	}
	return api.Result{Outcome: api.Staged, Deployment: m.Add(info, "").Info.ID}, nil
}

func (d disk) Arm(_ context.Context, id int, _ flow.Trigger) (api.Result, error) {
	d.Hook()
	defer d.Hook()
	d.State.Arm(d.Find(id), state.Arming{})
	return api.Result{Outcome: api.Armed}, nil
}

func (d disk) Disarm(context.Context) error {
	d.Hook()
	defer d.Hook()
	pending := d.Pending()
	pending.Armed = nil
	d.Unlist(pending.Info.ID)
	return nil
}
