package boot

import (
	"context"
	"errors"
	"os"

	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/selinux"
)

// labelShares labels what an old system with no SELinux has left in the directories that the node uses.
func labelShares(ctx context.Context, machineRoot string, policy *selinux.Policy) error {
	r, err := adopted.Load(machineRoot)
	for _, dir := range r.Shares {
		if info, statErr := os.Lstat(machineRoot + dir); statErr == nil && info.IsDir() {
			err = errors.Join(err, policy.Fill(ctx, selinux.Place{Path: machineRoot + dir, At: dir}, nil))
		}
	}
	return err
}
