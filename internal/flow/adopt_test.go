package flow

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

type failingDisk struct{ machine.Offline }

func (failingDisk) Open(context.Context, machine.Access) (*machine.Parts, error) {
	return nil, syscall.EIO
}

func TestAnEarlierAdoptionThatCannotBeReadStopsTheNext(t *testing.T) {
	testenv.NeedRoot(t)
	root, s := t.TempDir(), &session{node: &Node{Machine: failingDisk{}}}
	if begun, err := loadEarlierAdoption(t.Context(), s, root); begun || err != nil {
		t.Errorf("with none it gave %v, %v", begun, err)
	}
	m := &adopted.Layout{RootDir: root, BootDir: root + "/boot", Record: adopted.Record{Root: volume.Volume{UUID: "1"}, Menu: "grub/grub.cfg"}}
	testenv.Check(t, errors.Join(os.MkdirAll(root+"/boot/grub", 0o755), os.WriteFile(root+"/boot/grub/grub.cfg", []byte("source ${config_directory}/custom.cfg\n"), 0o644)))
	testenv.Check(t, m.Begin(time.Now()))
	if _, err := loadEarlierAdoption(t.Context(), s, root); !errors.Is(err, syscall.EIO) {
		t.Errorf("with an unreadable state it gave %v", err)
	}
	records, err := filepath.Glob(filepath.Join(root, adopted.Ours, "*.json"))
	// Reading this file's first page gives EIO.
	testenv.Check(t, errors.Join(err, os.Remove(records[0]), os.Symlink("/proc/self/mem", records[0])))
	if _, err := loadEarlierAdoption(t.Context(), s, root); !errors.Is(err, syscall.EIO) {
		t.Errorf("with an unreadable record it gave %v", err)
	}
}
