package host

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/host/overlay"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
)

type files struct{}

func (files) Root() string { return "/" }

// Etc is empty, which config.Source takes for the real /etc.
func (files) Etc() string { return "" }

func (files) Data() (persist.Dir, bool) { return live.Data, live.Mounted(live.Data) }

func (files) OverlayUsr(ctx context.Context) (changed bool, err error) {
	if os.Geteuid() != 0 {
		return false, fault.Usage.Errorf(reason.NeedsRoot, "this needs root, to mount the overlay: run it with sudo")
	}
	held, err := lock.Await(ctx, live.Overlay+".lock", time.Minute)
	if err != nil {
		return false, err
	}
	changed, err = overlay.Cover(live.Overlay, overlay.Dirs)
	if errors.Is(err, syscall.ENODEV) {
		err = fault.Failed.Errorf(reason.NoOverlayFS, "this kernel has no overlayfs (%w): put the module overlay in the image", err)
	}
	return changed, errors.Join(err, held.Release())
}
