package boot

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
)

// coverExposed mounts an empty file over a kernel or an initramfs that an older release left
// readable to all. Commands read deployments through mounts of their own, and see the real one.
func (b *boot) coverExposed() (err error) {
	cover := b.root.path(live.Dir + "/covered")
	for _, name := range deployment.Exposed(string(b.root)) {
		err = errors.Join(err, os.WriteFile(cover, nil, 0o600), b.mounter.Mount(cover, b.root.path(name), "", unix.MS_BIND, ""))
	}
	return err
}
