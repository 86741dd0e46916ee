package machine

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// offlineStaging is the host's. It is not live.Dir, since the host need not be a node.
const offlineStaging = "/run/osupgrade-disks"

// StagingDir implements Machine.
func (Booted) StagingDir() (live.StagingDir, error) { return live.Staging, nil }

// StagingDir implements Machine.
func (Adopting) StagingDir() (live.StagingDir, error) { return live.Staging, nil }

// StagingDir is the same for each path to one disk. Only root reads it, as only root reads the disk.
func (path Offline) StagingDir() (live.StagingDir, error) {
	var st unix.Stat_t
	if err := unix.Stat(partition.Resolve(string(path)), &st); err != nil {
		return "", &os.PathError{Op: "stat", Path: string(path), Err: err}
	}
	return live.StagingDir(fmt.Sprintf("%s/%d-%d", offlineStaging, st.Dev, st.Ino)), os.MkdirAll(offlineStaging, 0o700)
}
