package machine

import (
	"context"
	"errors"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// DataRepair is how far a repair of the data partition may go.
type DataRepair int

const (
	// SafeRepairs are those that each boot makes.
	SafeRepairs DataRepair = iota
	// KeepFiles lets e2fsck mend all that is wrong, unless that would delete or cut a file.
	KeepFiles
	// AllowLoss lets it do that too.
	AllowLoss
	// Format empties the partition.
	Format
)

func (o *openDisk) Data() (_ persist.Dir, err error) {
	if o.disk == nil {
		return "", errors.New("the data partition is not mounted")
	}
	if o.data == nil {
		// Callers have no context to give, and a check that has begun is best finished.
		if o.data, err = o.mountMended(context.Background(), partition.Data); err != nil {
			return "", dataUnusable(err)
		}
	}
	return persist.Dir(o.data.Path()), nil
}

func dataUnusable(err error) error {
	if errors.Is(err, partition.ErrTornSuperblock) {
		return fault.Failed.Errorf(reason.DataUnusable, "%w: the next boot mends that, or run osupgrade repair", err)
	}
	return fault.Failed.Errorf(reason.DataUnusable, "%w: run osupgrade repair --data", err)
}

func (o *openDisk) unmountData() error {
	mount := o.data
	if o.data = nil; mount == nil {
		return nil
	}
	return mount.Close()
}

func (o *openDisk) MendData(ctx context.Context, how DataRepair) error {
	if err := o.unmountData(); err != nil {
		return err
	}
	switch how {
	case Format:
		return o.disk.Format(ctx, partition.Data)
	case KeepFiles:
		if err := o.refuseLosses(ctx); err != nil {
			return err
		}
	}
	switch err := o.disk.Check(ctx, partition.Data, how != SafeRepairs); {
	case !partition.CheckGaveUp(err):
		return err
	case how == SafeRepairs:
		return fault.Failed.Errorf(reason.DataUnusable, "%w\nrun osupgrade repair --data", err)
	default:
		return fault.Failed.Errorf(reason.DataUnusable,
			"%w\ne2fsck cannot mend the data partition. Copy off what can be saved; osupgrade repair --format-data says how to start with empty state", err)
	}
}

func (o *openDisk) refuseLosses(ctx context.Context) error {
	losses, err := o.disk.Losses(ctx, partition.Data)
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
