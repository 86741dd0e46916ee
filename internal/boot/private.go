package boot

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/deployment"
)

// coverExposed mounts an empty file, which it makes at cover, over a kernel or an initramfs that an
// older release left open to all. Commands read deployments through mounts of their own, and see the real one.
func coverExposed(root, cover string) (err error) {
	for _, name := range deployment.Exposed(root) {
		err = errors.Join(err, os.WriteFile(cover, nil, 0o600), mount(cover, filepath.Join(root, name), "", unix.MS_BIND, ""))
	}
	return err
}
