package adopted

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
)

// EarlyVolumes lists the filesystems besides the root that an image's initramfs has to assemble.
func (l Layout) EarlyVolumes() []volume.Mounted {
	volumes, _ := earlyVolumes(judge.FilesOf(os.DirFS(l.RootDir)).Fstab(), l.RootDir, volume.At) // the survey reports the error
	return volumes
}

// assembleEarlyVolumes adds their kernel arguments to the root's.
func (s *Survey) assembleEarlyVolumes() {
	volumes, err := earlyVolumes(s.old.Fstab(), s.RootDir, volume.At)
	s.Refuse(fault.Failed.Wrap(reason.UnsupportedRoot, err))
	for _, v := range volumes {
		s.RootArgs = appendNew(s.RootArgs, assemblyArgs(v)...)
	}
}

// earlyVolumes takes the old system's fstab. The image's initramfs reads that too, since it lies on the root. It mounts
// /usr and the lines with x-initrd.mount, and the boot stops if it cannot. A separate /var is for init to mount.
func earlyVolumes(entries []fstab.Entry, root string, at func(path string) (volume.Mounted, error)) (volumes []volume.Mounted, failed error) {
	for _, e := range entries {
		byInitramfs := e.Point == "/usr" || e.Point != "/" && e.Has("x-initrd.mount")
		if !byInitramfs && e.Point != "/var" || e.Has("bind") || e.Type == "tmpfs" || e.Type == "swap" {
			continue
		}
		point := filepath.Join(root, e.Point)
		v, err := at(point)
		if err == nil && v.Point != point {
			continue
		}
		if err == nil && v.Unsupported != "" {
			err = fmt.Errorf("%s is on %s", e.Point, v.Unsupported)
		}
		if err == nil {
			volumes = append(volumes, v)
		} else if byInitramfs {
			failed = errors.Join(failed, fmt.Errorf("%w, and the image's initramfs would stop at its line in /etc/fstab: adopt needs it on a partition, plain LVM or mdraid, with ext4, XFS or btrfs", err))
		}
	}
	return volumes, failed
}
