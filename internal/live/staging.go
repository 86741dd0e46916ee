package live

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// StagingDir is where a run that stages an image publishes its progress for status. The run keeps the directory
// locked, so the stale progress of a killed run is not shown.
type StagingDir string

// Staging is the StagingDir of the running system.
const Staging StagingDir = Dir + "/staging"

type stagingRecord struct {
	Format  int         `json:"format"`
	Staging api.Staging `json:"staging"`
}

func (d StagingDir) file() string { return filepath.Join(string(d), "progress.json") }

// Begin locks the directory, so that Load shows what Save writes. That lasts until end is called or the process
// dies.
func (d StagingDir) Begin(ctx context.Context) (end func() error, err error) {
	if err := errors.Join(os.RemoveAll(string(d)), os.MkdirAll(string(d), 0o755)); err != nil {
		return nil, err
	}
	held, err := lock.Reader(ctx, string(d), 0)
	if err != nil {
		return nil, err
	}
	return func() error { return errors.Join(os.RemoveAll(string(d)), held.Release()) }, nil
}

// Save publishes the progress.
func (d StagingDir) Save(s api.Staging) error {
	return record.Save(d.file(), stagingRecord{record.Format, s})
}

// Load gives nil unless a run is staging now.
func (d StagingDir) Load() *api.Staging {
	if !lock.HasReader(string(d)) {
		return nil
	}
	r, err := record.Load[stagingRecord](d.file())
	if err != nil {
		return nil
	}
	return &r.Staging
}
