package adopted

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/bootorder"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// Machine is an adopted one, with its filesystems at hand.
type Machine struct {
	Record
	// RootDir is the machine's own root, BootDir its /boot, and ESPDir the ESP if the record has one.
	RootDir, BootDir, ESPDir string
	// EFI is /sys/firmware/efi if this is the running machine, and else "".
	EFI string
}

// Data holds what the data partition does on other nodes.
func (m *Machine) Data() persist.Dir { return persist.Dir(filepath.Join(m.RootDir, Ours, "data")) }

// Records holds what the boot partition does.
func (m *Machine) Records() persist.Boot { return persist.Boot(filepath.Join(m.BootDir, Ours)) }

// Counter has the directory grub, with the boot order.
func (m *Machine) Counter() string {
	if m.ESP != nil {
		return filepath.Join(m.ESPDir, Ours)
	}
	return string(m.Records())
}

func (m *Machine) entries() string      { return filepath.Join(m.BootDir, Ours, "entries") }
func (m *Machine) menu() bootorder.Menu { return bootorder.Menu(filepath.Join(m.BootDir, m.Menu)) }

// Store has the deployments, and the old system among them.
func (m *Machine) Store() store.Store {
	return store.InDirectory(store.Machine{Root: m.RootDir, Type: m.Root.Type, Entries: m.entries(), RootArgs: m.RootArgs, HasOld: !m.Finished})
}

// Order is the machine's own GRUB, with our hook in it.
func (m *Machine) Order() bootorder.Hooked {
	hook := m.hook()
	if m.Undone {
		hook = ""
	}
	return bootorder.Hook(bootorder.Machine{
		Counter: m.Counter(), Menu: m.menu(), Hook: hook, Entries: m.entries(), OldRoot: m.RootDir, OldName: m.OldName, EFI: m.EFI,
	})
}

// MendEntries copies what GRUB loads from the trees again, where it is damaged.
func (m *Machine) MendEntries() (actions []string, err error) {
	s := m.Store()
	places, err := s.Places()
	var roots []string
	for _, place := range places {
		if root, err := s.Root(place); err == nil {
			roots = append(roots, root)
		}
	}
	if err != nil {
		return nil, err
	}
	return m.Order().MendEntries(roots...)
}

func (m *Machine) save() error {
	m.Format = record.Format
	return record.Save(filepath.Join(m.RootDir, recordFile), m.Record)
}

// Begin makes the machine a node whose one deployment is its old system, as far as it is not
// so already. GRUB's menu then looks and acts as it did.
func (m *Machine) Begin(now time.Time) error {
	if err := os.MkdirAll(filepath.Join(m.RootDir, Ours), 0o755); err != nil {
		return err
	}
	order := m.Order()
	for _, step := range []func() error{
		m.save,
		func() error { return record.Sync(m.RootDir) },
		func() error { return os.MkdirAll(string(m.Data()), 0o700) },
		func() error { return os.MkdirAll(string(m.Records()), 0o755) },
		func() error { _, err := order.MendEntries(m.RootDir); return err },
		func() error { return m.beginRecords(now) },
		func() error {
			if found, _, _ := order.Read(); len(found.Good) > 0 {
				return nil
			}
			return order.Set(bootloader.Order{Good: []int{store.OldID}})
		},
		order.Restore,
	} {
		if err := step(); err != nil {
			return fmt.Errorf("set osupgrade up beside the old system: %w", err)
		}
	}
	return nil
}

func (m *Machine) beginRecords(now time.Time) error {
	if _, err := m.Records().Load(); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	s := state.State{Now: now}
	info := deployment.Info{Format: record.Format, ID: store.OldID, Version: m.OldName, OS: judge.FilesOf(os.DirFS(m.RootDir)).Release()["ID"], Created: now}
	s.Add(info, store.OldPlace).Confirmed = now
	s.Log(info, state.Event{Event: state.EventAdopted})
	return m.Records().Save(s.Records)
}
