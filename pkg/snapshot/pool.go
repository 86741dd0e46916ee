// Package snapshot keeps deployments as read-only subvolumes of one btrfs
// filesystem, where unchanged files share their extents.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"github.com/osupgrade/osupgrade/pkg/partition"
)

const (
	// GRUB looks in this directory, so only whole trees get there.
	deployments = "deployments"
	draft       = "draft"
)

// Pool is the btrfs store. A place is a subvolume's path, "deployments/N".
type Pool struct {
	disk     *partition.Disk
	writable bool
	mount    *partition.Mount
	drafting string // the place that the draft is to become
}

// NewPool opens the store. It mounts nothing until asked.
func NewPool(disk *partition.Disk, writable bool) *Pool { return &Pool{disk: disk, writable: writable} }

func (p *Pool) path(name string) (string, error) {
	if p.mount == nil {
		mount, err := p.disk.Mount(partition.Pool, p.writable)
		if err != nil {
			return "", err
		}
		p.mount = mount
	}
	return filepath.Join(p.mount.Path(), name), nil
}

// Places lists where a deployment, or the remains of an interrupted one, may be.
func (p *Pool) Places() ([]string, error) {
	dir, err := p.path(deployments)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var places []string
	for _, e := range entries {
		if _, err := strconv.Atoi(e.Name()); err == nil {
			places = append(places, deployments+"/"+e.Name())
		}
	}
	if _, err := os.Lstat(filepath.Join(p.mount.Path(), draft)); err == nil {
		places = append(places, draft)
	}
	return places, nil
}

// Room gives how many deployments fit, and the most bytes that one can have.
func (p *Pool) Room() (count int, size int64) {
	part, _ := p.disk.Find(partition.Pool)
	return math.MaxInt, part.Size
}

// Root gives a path to the place's tree, good until Remove or Close.
func (p *Pool) Root(place string) (string, error) {
	if place == draft {
		return "", errors.New("the draft was never committed")
	}
	return p.path(place)
}

// RootArgs gives the kernel arguments that make the place the root filesystem.
func (p *Pool) RootArgs(place string) []string {
	part, _ := p.disk.Find(partition.Pool)
	return []string{"root=PARTUUID=" + part.UUID, "rootfstype=btrfs", "rootflags=subvol=" + place}
}

// Create makes a writable tree for deployment id. It starts as a snapshot of
// the place from, so that what stays the same costs nothing, or else empty.
func (p *Pool) Create(ctx context.Context, id int, from string, _ []string) (place, root string, err error) {
	if err := p.Remove(ctx, draft); err != nil {
		return "", "", err
	}
	root = filepath.Join(p.mount.Path(), draft)
	if err := os.MkdirAll(filepath.Join(p.mount.Path(), deployments), 0o700); err != nil {
		return "", "", err
	}
	if from == "" {
		err = createSubvolume(root)
	} else {
		err = snapshotSubvolume(root, filepath.Join(p.mount.Path(), from))
	}
	if err != nil {
		return "", "", err
	}
	p.drafting = fmt.Sprintf("%s/%d", deployments, id)
	return p.drafting, root, os.Chmod(root, 0o755)
}

// Commit makes the tree from Create durable and read-only. It calls seal, which
// marks the tree as complete, before the tree gets its name.
func (p *Pool) Commit(place string, seal func() error) error {
	if place == "" || place != p.drafting {
		return errors.New("nothing is being written to " + place)
	}
	root := filepath.Join(p.mount.Path(), draft)
	if err := seal(); err != nil {
		return err
	}
	// A transaction may commit the rename ahead of data that is still in memory.
	if err := p.mount.Sync(); err != nil {
		return err
	}
	// In this order, since a read-only subvolume cannot change its directory.
	final := filepath.Join(p.mount.Path(), place)
	if err := os.Rename(root, final); err != nil {
		return err
	}
	p.drafting = ""
	if err := makeReadOnly(final); err != nil {
		return err
	}
	return p.mount.Sync()
}

// Remove destroys what the place holds, committed or not, and waits for its space.
func (p *Pool) Remove(ctx context.Context, place string) error {
	if place == p.drafting {
		place, p.drafting = draft, ""
	}
	path, err := p.path(place)
	if err != nil {
		return err
	}
	id, err := deleteSubvolume(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return awaitCleaned(ctx, p.mount.Path(), id)
}

// Close unmounts the pool.
func (p *Pool) Close() error {
	if p.mount == nil {
		return nil
	}
	mount := p.mount
	p.mount = nil
	return mount.Close()
}
