package snapshot

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// mendable is false if the disk cannot be read: the failed mount says so already.
func (s *Store) mendable() bool {
	spare, _ := spareSuperblock(s.disk)
	return spare != nil
}

// Mend restores a damaged superblock, and says what it did. The pool must not be mounted.
func (s *Store) Mend() ([]string, error) {
	switch restored, err := restoreSuperblock(s.disk); {
	case fault.IsIO(err):
		return nil, fault.IO("the pool", err)
	case err != nil || !restored:
		return nil, err
	}
	return []string{"mended: " + superblockDamage}, nil
}

// Findings are the pool's checks for doctor.
func (s *Store) Findings() []api.Finding {
	root, err := s.Root(".")
	if err != nil && s.mendable() {
		return []api.Finding{finding.Fault(finding.Pool, superblockDamage, "osupgrade repair")}
	} else if err != nil {
		return []api.Finding{finding.Fault(finding.Pool, err.Error(), "look in dmesg, and run btrfs check on it")}
	}
	var st unix.Statfs_t
	err = unix.Statfs(root, &st)
	free := int64(st.Bavail) * st.Bsize
	if err == nil && free < 64<<20 {
		err = fmt.Errorf("the pool has only %s free", text.Bytes(free))
	}
	return []api.Finding{finding.Of(finding.Pool, err, "the pool has "+text.Bytes(free)+" free", "osupgrade prune --keep 1")}
}
