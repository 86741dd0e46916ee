package testmachine

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/bootorder"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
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

func (m *Machine) parts(d disk) *machine.Parts {
	return &machine.Parts{Order: bootorder.GRUB(string(m.bootDir()), nil, ""), Boot: m.bootDir(), Disk: d}
}

func (h opener) Open(ctx context.Context, access machine.Access) (*machine.Parts, error) {
	m := h.m
	held, err := h.lock(ctx, access)
	if err != nil {
		return nil, err
	}
	m.power.RLock()
	p := m.parts(disk{m.dataDir(), func() error {
		defer m.power.RUnlock()
		if held == nil {
			return nil
		}
		return held.Release()
	}})
	if p.Booted, p.BootID = m.booted, m.BootID(); held != nil {
		p.Lock, p.Store = held, m.store()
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

// disk is the rest of an open Machine.
type disk struct {
	data  persist.Dir
	close func() error
}

func (d disk) Data() (persist.Dir, error) { return d.data, nil }
func (disk) Findings() []api.Finding      { return nil }
func (d disk) Close() error               { return d.close() }

func (disk) Hardware() machine.Hardware { return machine.Hardware{Arch: runtime.GOARCH} }

func (disk) MendData(context.Context, machine.DataRepair) error {
	return errors.New("a directory has no filesystem to mend")
}

// newDisk is a Machine that is being installed.
type newDisk struct{ m *Machine }

func (m *Machine) prepare(context.Context) (machine.NewDisk, error) {
	return newDisk{m}, lock.Create(m.lockFile())
}

func (n newDisk) Space() store.Space        { return n.m.store() }
func (newDisk) Empty() bool                 { return true }
func (newDisk) Drivers() []partition.Driver { return nil }
func (newDisk) CheckLoader(fs.FS) error     { return nil }
func (newDisk) Close(err error) error       { return err }

func (n newDisk) Format(context.Context) (*machine.Parts, error) {
	p := n.m.parts(disk{n.m.dataDir(), func() error { return nil }})
	p.Store = n.m.store()
	return p, errors.Join(os.Mkdir(string(n.m.bootDir()), 0o755), os.Mkdir(string(n.m.dataDir()), 0o755))
}

func (newDisk) Finish(boot persist.Boot, _ string) (signed bool, err error) {
	return false, bootloader.At(string(boot)).WriteScript()
}
