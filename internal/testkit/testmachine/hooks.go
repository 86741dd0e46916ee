package testmachine

import (
	"context"
	"runtime"

	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Kill ends the step that calls it, on the spot: only its locks and files are let go.
func Kill() { runtime.Goexit() }

// hooked runs Hook before and after a call.
func (m *Machine) hooked(call func() error) error {
	m.Hook()
	err := call()
	m.Hook()
	return err
}

// hookedOpener is the Machine as an agent has it.
type hookedOpener struct{ opener }

func (h hookedOpener) Open(ctx context.Context, access machine.Access) (*machine.Parts, error) {
	var p *machine.Parts
	killed := true
	defer func() {
		// The flow has not got the parts yet, and a process that dies drops its lock.
		if killed && p != nil {
			_ = p.Close() // it was only locked, never written
		}
	}()
	err := h.m.hooked(func() (err error) { p, err = h.opener.Open(ctx, access); return err })
	if killed = false; err != nil {
		return nil, err
	}
	if access == machine.WriteStore {
		h.m.Stagings++
	}
	l := &p.Layout
	if l.Loader = (hookedLoader{l.Loader, h.m}); l.Store != nil {
		l.Store = hookedStore{l.Store, h.m}
	}
	return p, nil
}

type hookedLoader struct {
	layout.Loader
	m *Machine
}

func (o hookedLoader) Set(order state.Order) error {
	return o.m.hooked(func() error { return o.Loader.Set(order) })
}

type hookedStore struct {
	layout.Store
	m *Machine
}

func (s hookedStore) Create(ctx context.Context, id int, from string, kept []string) (layout.Draft, error) {
	draft, err := s.Store.Create(ctx, id, from, kept)
	commit := draft.Commit
	draft.Commit = func(seal func() error) error { return s.m.hooked(func() error { return commit(seal) }) }
	return draft, err
}

func (s hookedStore) Remove(ctx context.Context, place string) error {
	return s.m.hooked(func() error { return s.Store.Remove(ctx, place) })
}

type hookedCoordinator struct {
	reboot.Coordinator
	m *Machine
}

func (c hookedCoordinator) Acquire(ctx context.Context, t reboot.Target) error {
	return c.m.hooked(func() error { return c.Coordinator.Acquire(ctx, t) })
}

func (c hookedCoordinator) Release(ctx context.Context, t reboot.Target, o reboot.Outcome) error {
	return c.m.hooked(func() error { return c.Coordinator.Release(ctx, t, o) })
}

// Reboot never reaches the real one, which would take the host down. Kured's only writes a file.
func (c hookedCoordinator) Reboot(ctx context.Context) error {
	if kured, ok := c.Coordinator.(reboot.Kured); ok {
		return c.m.hooked(func() error { return kured.Reboot(ctx) })
	}
	return c.m.hooked(c.m.reboot)
}
