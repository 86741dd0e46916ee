package hooks

import (
	"os"

	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
)

// ForgetMigrated deletes the list of migrated directories from an earlier trial of the same deployment. The
// old system has used its data since, so that migration is out of date.
func ForgetMigrated(u state.Upgrade) error { return os.RemoveAll(live.MigratedFile(u.To.ID)) }
