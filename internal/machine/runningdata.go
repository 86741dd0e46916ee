package machine

import (
	"context"
	"errors"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
)

// runningData is the data of a running node, which init has normally mounted. If somebody went
// around init, as with init=/bin/sh, the disk's own is used.
type runningData struct {
	// onDisk is nil if the disk is not open.
	onDisk layout.Data
}

func (d runningData) Open() (persist.Dir, error) {
	if live.Mounted(live.Data) {
		return live.Data, nil
	}
	if why := live.ReadFacts().Degraded; why != "" {
		return "", fault.Failed.Errorf(reason.DataUnusable, "this boot runs without the data partition (%s): run osupgrade doctor", why)
	}
	if d.onDisk == nil {
		return "", errors.New("the data partition is not mounted")
	}
	return d.onDisk.Open()
}

// runningDataRepair refuses to repair a filesystem that the node runs on.
type runningDataRepair struct{ onDisk layout.DataRepair }

func (r runningDataRepair) Mend(ctx context.Context, how layout.RepairLevel) error {
	if live.Mounted(live.Data) {
		return fault.Failed.Errorf(reason.DiskInUse, "the data partition is mounted: a reboot checks it, or use --disk from a rescue system")
	}
	return r.onDisk.Mend(ctx, how)
}
