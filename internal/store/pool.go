package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/pkg/snapshot"
)

// pool is the layout "snapshot": one btrfs, with a subvolume for each deployment.
type pool struct {
	*snapshot.Pool
	disk *partition.Disk
	size int64
}

func (pool) Filesystem() string      { return "btrfs" }
func (pool) Capacity() int           { return math.MaxInt }
func (pool) SharesSpace() bool       { return false }
func (pool) Keep(configured int) int { return configured }
func (p pool) Full(why error) error  { return full("pool", p.size, why) }

func (p pool) Places() ([]string, error) {
	places, err := p.Pool.Places()
	if err != nil && p.mendable() {
		return nil, fmt.Errorf("%w: %s, and osupgrade repair restores it", err, superblockDamage)
	}
	return places, err
}

// mendable is false if the disk cannot be read: the failed mount says so already.
func (p pool) mendable() bool {
	spare, _ := spareSuperblock(p.disk)
	return spare != nil
}

func (p pool) Mend() ([]string, error) {
	switch restored, err := restoreSuperblock(p.disk); {
	case fault.IsIO(err):
		return nil, fault.IO("the pool", err)
	case err != nil || !restored:
		return nil, err
	}
	return []string{"mended: " + superblockDamage}, nil
}

func (p pool) Fit(files footprint.Files, staying []string) error {
	var trees []footprint.Files
	for _, place := range staying {
		root, err := p.Root(place)
		if err != nil {
			return err
		}
		tree, err := deployment.Files(root)
		if err != nil {
			return fmt.Errorf("measure %s: %w", place, err)
		}
		trees = append(trees, tree)
	}
	return p.Full(footprint.FitPool(p.size, append(trees, files)...))
}

func (p pool) Create(ctx context.Context, id int, from string, kept []string) (Draft, error) {
	place, root, err := p.Pool.Create(ctx, id, from, kept)
	if err != nil {
		return Draft{}, err
	}
	pool, err := poolID(p.disk)
	return Draft{Place: place, Root: root, Clones: true, Pool: pool}, err
}

func (p pool) Sweep(ctx context.Context, kept []string) error {
	places, err := p.Places()
	for _, place := range places {
		if !slices.Contains(kept, place) {
			err = errors.Join(err, p.Remove(ctx, place))
		}
	}
	return err
}

func (p pool) Findings() []api.Finding {
	root, err := p.Root(".")
	if err != nil && p.mendable() {
		return []api.Finding{finding.Fault(finding.Pool, superblockDamage, "osupgrade repair")}
	} else if err != nil {
		return []api.Finding{finding.Fault(finding.Pool, err.Error(), "look in dmesg, and run btrfs check on it")}
	}
	var st unix.Statfs_t
	err = unix.Statfs(root, &st)
	free := int64(st.Bavail) * st.Bsize
	if err == nil && free < 64<<20 {
		err = fmt.Errorf("the pool has only %s free", text.Bytes(free))
	}
	return []api.Finding{finding.Of(finding.Pool, err, "the pool has "+text.Bytes(free)+" free", "osupgrade prune --keep 1")}
}
