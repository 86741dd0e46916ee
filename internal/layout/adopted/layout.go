package adopted

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/grub"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Layout is where an adopted machine has everything, with its filesystems mounted.
type Layout struct {
	Record
	// RootDir is the machine's own root, BootDir its /boot, and ESPDir the ESP if the record has one.
	RootDir, BootDir, ESPDir string
	// EFI is /sys/firmware/efi if this is the running machine, and else "".
	EFI string
}

// Data holds what the data partition does on other nodes.
func (l *Layout) Data() persist.Dir { return persist.Dir(filepath.Join(l.RootDir, Ours, "data")) }

// Records holds what the boot partition does.
func (l *Layout) Records() persist.Boot { return persist.Boot(filepath.Join(l.BootDir, Ours)) }

// Counter has the directory grub, with the boot order.
func (l *Layout) Counter() string {
	if l.ESP != nil {
		return filepath.Join(l.ESPDir, Ours)
	}
	return string(l.Records())
}

func (l *Layout) entries() string { return filepath.Join(l.BootDir, Ours, "entries") }
func (l *Layout) menu() menuFile  { return menuFile(filepath.Join(l.BootDir, l.Menu)) }

// Parts opens the layout. None of its files need exist yet.
func (l *Layout) Parts(writable bool) layout.Parts {
	p := layout.Parts{
		Store: store{l}, Space: space{store{l}}, Records: l.Records(), Data: dataDir{l.Data(), writable},
		Loader: l.loader(), BootCode: bootCode{bootloader.Hooked(l.Counter()), l.entries(), l.EFI},
		Repair: layout.Repair{Loader: loaderRepair{l.menu()}, Data: dataRepair{}, Checks: []func() []api.Finding{l.checkRoom}},
	}
	if !l.Finished {
		p.OldSystem = &layout.OldSystem{Name: l.OldName, Etc: filepath.Join(l.RootDir, "etc"), Check: l.checkOldEntry}
	}
	return p
}

// RecordsOnly gives the parts that any user of a running node can read. It has no Store and no Data.
func RecordsOnly(records persist.Boot) layout.Parts {
	files := bootloader.Hooked(string(records))
	return layout.Parts{
		Records: records, Loader: grub.Loader(files), BootCode: bootCode{files: files},
		Repair: layout.Repair{Loader: loaderRepair{}, Data: dataRepair{}},
	}
}

// dataDir is a directory on the machine's own root filesystem.
type dataDir struct {
	dir      persist.Dir
	writable bool
}

func (d dataDir) Open() (persist.Dir, error) {
	if d.writable {
		return d.dir, os.MkdirAll(string(d.dir), 0o700)
	}
	return d.dir, nil
}

func (l *Layout) save() error {
	l.Format = record.Format
	return record.Save(filepath.Join(l.RootDir, recordFile), l.Record)
}

// Begin makes the machine a node that has only its old system, as far as it is not
// so already. GRUB's menu then looks and acts as it did.
func (l *Layout) Begin(now time.Time) error {
	if err := os.MkdirAll(filepath.Join(l.RootDir, Ours), 0o755); err != nil {
		return err
	}
	order := l.loader()
	for _, step := range []func() error{
		l.save,
		func() error { return record.Sync(l.RootDir) },
		func() error { return os.MkdirAll(string(l.Data()), 0o700) },
		func() error { return os.MkdirAll(string(l.Records()), 0o755) },
		func() error { _, err := l.mendOldEntry(); return err },
		func() error { return l.beginRecords(now) },
		func() error {
			if found, _, _ := order.Read(); len(found.Good) > 0 {
				return nil
			}
			return order.Set(state.Order{Good: []int{state.OldID}})
		},
		order.Restore,
	} {
		if err := step(); err != nil {
			return fmt.Errorf("set osupgrade up beside the old system: %w", err)
		}
	}
	return nil
}

func (l *Layout) beginRecords(now time.Time) error {
	if _, err := l.Records().Load(); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	s := state.State{Now: now}
	info := deployment.Info{Format: record.Format, ID: state.OldID, Version: l.OldName, OS: judge.FilesOf(os.DirFS(l.RootDir)).Release()["ID"], Created: now}
	s.Add(info, state.OldPlace).Confirmed = now
	s.Log(info, state.Event{Event: state.EventAdopted})
	return l.Records().Save(s.Records)
}
