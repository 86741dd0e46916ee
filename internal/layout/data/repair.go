package data

import (
	"context"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/ext4"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// RepairSuperblock repairs a torn superblock if it can, and says what it did.
func (v *Volume) RepairSuperblock(ctx context.Context) []string {
	return ext4.RepairSuperblock(ctx, v.filesystem)
}

// Mend implements layout.DataRepair.
func (v *Volume) Mend(ctx context.Context, how layout.RepairLevel) error {
	if err := v.unmount(); err != nil {
		return err
	}
	switch how {
	case layout.Format:
		return v.Format(ctx)
	case layout.KeepFiles:
		if err := v.refuseLosses(ctx); err != nil {
			return err
		}
	}
	switch err := v.filesystem.Check(ctx, how != layout.SafeRepairs); {
	case !partition.CheckGaveUp(err):
		return err
	case how == layout.SafeRepairs:
		return fault.Failed.Errorf(reason.DataUnusable, "%w\nrun osupgrade repair --data", err)
	default:
		return fault.Failed.Errorf(reason.DataUnusable,
			"%w\ne2fsck cannot mend the data partition. Copy off what can be saved; osupgrade repair --format-data says how to start with empty state", err)
	}
}

func (v *Volume) refuseLosses(ctx context.Context) error {
	losses, err := v.filesystem.Losses(ctx)
	if err != nil || len(losses) == 0 {
		return err
	}
	// e2fsck quotes the names of files.
	for i, loss := range losses {
		losses[i] = text.Line(loss)
	}
	return fault.Usage.Errorf(reason.DataLoss, "to mend the data partition, e2fsck would delete or cut what it lists here:\n  %s\n"+
		"Copy the partition first if that matters, and then add --yes", strings.Join(losses, "\n  "))
}
