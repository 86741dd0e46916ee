package store_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// kind is a store that must keep the contract.
type kind struct {
	name string
	// create makes an empty store, and returns what opens it.
	create func(*testing.T) (open func() store.Store)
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

func onDisk(plan partition.Plan) func(*testing.T) func() store.Store {
	return func(t *testing.T) func() store.Store {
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
		return func() store.Store { return store.Open(disk, true) }
	}
}

func inDirectory(filesystem string) func(*testing.T) func() store.Store {
	return func(t *testing.T) func() store.Store {
		root := testenv.Filesystem(t, filesystem, 1<<30)
		return func() store.Store {
			return store.InDirectory(store.Machine{Root: root, Type: filesystem, Entries: root + "/boot/entries", RootArgs: []string{"root=UUID=1"}})
		}
	}
}

func standIn(t *testing.T) func() store.Store {
	dir := t.TempDir()
	return func() store.Store { return testmachine.Store(dir) }
}
