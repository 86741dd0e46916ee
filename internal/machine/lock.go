package machine

import (
	"context"
	"errors"

	"github.com/osupgrade/osupgrade/internal/base/lock"
)

// A reader waits only for a removal, a repair or an installation. Those end by themselves, but can be slow on btrfs.
const readerPatience = 10 * lock.Patience

// Lock takes the lock that an access needs, on a file that stands for the machine. It gives
// nil if only the records may be read.
//
// With mounted, the boot and data partitions are those of a running system, which all runs share.
// Otherwise each run mounts them itself, so a writer starts out alone.
func Lock(ctx context.Context, file string, access Access, mounted bool) (*lock.Lock, error) {
	if mounted && access <= ReadUnlessBusy {
		held, err := lock.Reader(ctx, file, 0)
		if lock.IsBusy(err) {
			return nil, nil
		}
		return held, err
	}
	if !access.Writes() {
		return lock.Reader(ctx, file, readerPatience)
	}
	held, err := lock.Writer(ctx, file, lock.Patience)
	if err != nil || mounted && access != Repair && access != Undo {
		return held, err
	}
	if err := held.ExcludeReaders(ctx); err != nil {
		return nil, errors.Join(err, held.Release())
	}
	return held, nil
}
