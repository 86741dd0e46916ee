package testmachine

import (
	"context"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Command is an agent as a command has it: new, and polling nothing.
func (m *Machine) Command() *agent.Agent {
	a := &agent.Agent{
		Node: m.newNode(hookedOpener{opener{m}}), BootID: m.BootID(), Records: m.Records(), Run: m.Run(), Connect: m.connect,
		Clock: func() time.Time { return m.World.Now }, Show: func(agent.Report) {},
	}
	if m.Cluster != nil {
		a.Starting = m.Cluster.Starting
	}
	a.Configure(m.Config)
	return a
}

// Agent is the service's, which is started if need be. Whatever image it is
// told to follow, it finds the World's tag.
func (m *Machine) Agent() *agent.Agent {
	if m.agent == nil {
		find := agent.Finder()
		m.agent = m.Command()
		m.agent.Find = func(ctx context.Context, c config.Config, running api.Deployment) (agent.Release, error) {
			c.Image = m.World.Image(m.World.Tag)
			return find(ctx, c, running)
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

func (m *Machine) connect(settings config.Reboot) (reboot.Coordinator, error) {
	connect := m.Connect
	if connect == nil {
		connect = agent.Connect
	}
	c, err := connect(settings, m.BootID())
	return hookedCoordinator{c, m}, err
}

func (m *Machine) reboot() error {
	if m.Inhibited {
		return reboot.Waitf(reboot.ReasonInhibitor, "the shutdown inhibitor of a backup")
	}
	if !m.GoingDown {
		m.GoingDown = true
		m.Reboots++
	}
	return nil
}
