package machine

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestPlanningAnUndoKeepsTheDownloadCache(t *testing.T) {
	root := t.TempDir()
	cache := filepath.Join(root, adopted.Spool)
	testenv.Check(t, os.MkdirAll(cache, 0o700))
	testenv.Check(t, (&opening{access: PlanUndo}).removeLeftovers(t.Context(), root))
	_, err := os.Stat(cache)
	testenv.Check(t, err)
}
