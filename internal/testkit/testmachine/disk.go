package testmachine

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/installed"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// opener is the Machine as the flow opens it.
type opener struct{ m *Machine }

func (h opener) String() string { return h.m.dir }

func (h opener) StagingDir() (live.StagingDir, error) {
	return live.StagingDir(filepath.Join(h.m.Run(), "staging")), nil
}

func (m *Machine) newNode(on machine.Machine) *flow.Node {
	return &flow.Node{Machine: on, Host: m.host(), Binary: m.World.binary(), Config: func(string) (config.Config, error) { return m.Config, nil }}
}

func (m *Machine) lockFile() string { return filepath.Join(m.Run(), "lock") }

func (m *Machine) parts(close func() error) *machine.Parts {
	l := installed.RecordsOnly(m.bootDir(), "")
	l.Space, l.Data, l.Repair.Data = m.store(), dataDir(m.dataDir()), dataDir(m.dataDir())
	return &machine.Parts{Layout: l, Hardware: func() machine.Hardware { return machine.Hardware{Arch: runtime.GOARCH} }, Close: close}
}

func (h opener) Open(ctx context.Context, access machine.Access) (*machine.Parts, error) {
	m := h.m
	held, err := h.lock(ctx, access)
	if err != nil {
		return nil, err
	}
	m.power.RLock()
	p := m.parts(func() error {
		defer m.power.RUnlock()
		if held == nil {
			return nil
		}
		return held.Release()
	})
	if p.Booted, p.BootID = m.booted, m.BootID(); held != nil {
		p.Lock, p.Layout.Store = held, m.store()
	}
	return p, nil
}

// lock gives nil if only the records may be read.
func (h opener) lock(ctx context.Context, access machine.Access) (*lock.Lock, error) {
	if access == machine.ReadRecords {
		return nil, nil
	}
	return machine.Lock(ctx, h.m.lockFile(), access, true)
}

// dataDir is a data partition that is a plain directory.
type dataDir persist.Dir

func (d dataDir) Open() (persist.Dir, error) { return persist.Dir(d), nil }

func (dataDir) Mend(context.Context, layout.RepairLevel) error {
	return errors.New("a directory has no filesystem to mend")
}

// newDisk is a Machine that is being installed.
type newDisk struct{ m *Machine }

func (m *Machine) prepare(context.Context) (machine.NewDisk, error) {
	return newDisk{m}, lock.Create(m.lockFile())
}

func (n newDisk) Space() layout.Space       { return n.m.store() }
func (newDisk) Empty() bool                 { return true }
func (newDisk) Drivers() []partition.Driver { return nil }
func (newDisk) CheckLoader(fs.FS) error     { return nil }
func (newDisk) Close(err error) error       { return err }

func (n newDisk) Format(context.Context) (*machine.Parts, error) {
	p := n.m.parts(func() error { return nil })
	p.Layout.Store = n.m.store()
	return p, errors.Join(os.Mkdir(string(n.m.bootDir()), 0o755), os.Mkdir(string(n.m.dataDir()), 0o755))
}

func (newDisk) Finish(boot persist.Boot, _ string) (signed bool, err error) {
	return false, bootloader.At(string(boot)).WriteScript()
}
