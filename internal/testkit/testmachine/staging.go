package testmachine

import (
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/live"
)

func (h host) StagingDir() (live.StagingDir, error) {
	return live.StagingDir(filepath.Join(h.m.Run(), "staging")), nil
}
