package layout_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/ab"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/layout/snapshot"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// opened is a store, with its space and what closes it.
type opened struct {
	layout.Store
	layout.Space
	Close func() error
}

func nothingToClose() error { return nil }

// kind is a store that must keep the contract.
type kind struct {
	name string
	// create makes an empty store, and returns what opens it.
	create func(*testing.T) (open func() opened)
	// readOnly is set if it can keep a committed tree from being written to.
	readOnly bool
}

var kinds = []kind{
	{name: "slots", create: onDisk(partition.Plan{}), readOnly: true},
	{name: "pool", create: onDisk(partition.Plan{Pool: true}), readOnly: true},
	{name: "directory on ext4", create: inDirectory("ext4")},
	{name: "directory on xfs", create: inDirectory("xfs")},
	{name: "directory on btrfs", create: inDirectory("btrfs")},
	{name: "stand-in", create: standIn},
}

func onDisk(plan partition.Plan) func(*testing.T) func() opened {
	return func(t *testing.T) func() opened {
		testenv.NeedRoot(t)
		testenv.Need(t, "mke2fs", "mkfs.btrfs")
		path := filepath.Join(t.TempDir(), "disk.img")
		testenv.Check(t, os.WriteFile(path, nil, 0o600))
		testenv.Check(t, os.Truncate(path, 2<<30))
		disk, err := partition.Open(path, partition.Offline)
		testenv.Check(t, err)
		t.Cleanup(func() { testenv.Check(t, disk.Close()) })
		testenv.Check(t, disk.Create(plan))
		if plan.Pool {
			testenv.Check(t, disk.Format(t.Context(), partition.Pool))
		}
		return func() opened {
			if plan.Pool {
				s := snapshot.Open(disk, true)
				return opened{s, s.Space(), s.Close}
			}
			slot, _ := disk.Find(partition.RootA)
			s := ab.Open(disk)
			return opened{s, ab.Space(slot.Size), s.Close}
		}
	}
}

func inDirectory(filesystem string) func(*testing.T) func() opened {
	return func(t *testing.T) func() opened {
		root := testenv.Filesystem(t, filesystem, 1<<30)
		return func() opened {
			record := adopted.Record{Root: volume.Volume{Type: filesystem}, RootArgs: []string{"root=UUID=1"}}
			p := (&adopted.Layout{Record: record, RootDir: root, BootDir: root + "/boot"}).Parts(true)
			return opened{p.Store, p.Space, nothingToClose}
		}
	}
}

func standIn(t *testing.T) func() opened {
	dir := t.TempDir()
	return func() opened { return opened{testmachine.Store(dir), testmachine.Store(dir), nothingToClose} }
}
