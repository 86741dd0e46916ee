package persist

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/state"
)

// outputs is what failed hooks, checks and units have printed. It has a file of its own, which only root can read.
type outputs struct {
	Format   int                     `json:"format"`
	Failures map[string]state.Output `json:"failures"`
	Rest     record.Unknown          `json:",embed"`
}

func (b Boot) outputsFile() string { return filepath.Join(b.Records(), "outputs.json") }

// addOutputs adds the outputs to the records, if this user may read them. No command depends on them, so it ignores errors.
func (b Boot) addOutputs(records *state.Records) {
	saved, _ := record.Load[outputs](b.outputsFile())
	records.JoinOutputs(saved.Failures)
}

// setOutputsApart saves the outputs, and returns the records without them. A failure must not
// keep a verdict from being recorded, so it is only a warning.
func (b Boot) setOutputsApart(records state.Records) state.Records {
	records, failures := records.SplitOutputs()
	if err := b.saveOutputs(failures); err != nil {
		logrus.Warnf("the history will lack what hooks, checks and units printed: %v", err)
	}
	return records
}

func (b Boot) saveOutputs(failures map[string]state.Output) error {
	saved, err := record.Load[outputs](b.outputsFile())
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, record.ErrDamaged) {
		return err
	}
	for name, o := range failures {
		o.Rest = saved.Failures[name].Rest
		failures[name] = o
	}
	if record.Same(saved.Failures, failures) {
		return nil
	}
	if err := os.MkdirAll(b.Records(), 0o755); err != nil {
		return err
	}
	saved.Format, saved.Failures = record.Format, failures
	return record.SavePrivate(b.outputsFile(), saved)
}

// makeOtherRecordsPrivate leaves only state.json readable by all users, who need it for status and check.
// An older release wrote the agent's and the job's records, which may quote a hook, for all to read.
func (b Boot) makeOtherRecordsPrivate() {
	entries, _ := os.ReadDir(b.Records()) // Save reports an error of the directory
	for _, e := range entries {
		if e.Name() != filepath.Base(b.stateFile()) && e.Type().IsRegular() && strings.Contains(e.Name(), ".json") {
			if err := record.MakePrivate(filepath.Join(b.Records(), e.Name())); err != nil {
				logrus.Warnf("any user can still read a record: %v", err)
			}
		}
	}
}
