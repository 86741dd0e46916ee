package deployment

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// CheckInit compares the two programs that run as PID 1, ours and systemd, with
// the index. GRUB does not look at them. A damaged index proves nothing against
// them, and verify reports it.
func (i Info) CheckInit(ctx context.Context, root string) error {
	sums := map[string]fileindex.Sum{}
	err := fileindex.Files.Read(filepath.Join(root, Index), func(e fileindex.Entry) error {
		if e.Path == Binary || e.Path == i.Init {
			sums[e.Path] = e.Sum
		}
		return nil
	})
	if fault.IsIO(err) {
		return err
	} else if err != nil {
		return nil
	}
	top, err := beneath.Open(root)
	if err != nil {
		return err
	}
	defer top.Close()
	for path, sum := range sums {
		found, err := fileindex.DescribePath(ctx, top, path, fileindex.Disk)
		if err == nil && (found.Sum != sum || found.Mode&0o111 == 0) {
			err = errors.New("it has changed")
		}
		if err != nil {
			return fmt.Errorf("its init, /%s, is damaged: %w", path, err)
		}
	}
	return nil
}
