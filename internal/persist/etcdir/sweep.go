package etcdir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Sweep deletes what a killed run has left unfinished, and each retired deployment's /etc whose
// changes have all been carried on. It sets aside any other /etc that belongs to no deployment.
func (d Dirs) Sweep(s *state.State) error {
	if err := d.aside.FinishRestore(); err != nil {
		return err
	}
	claimed := s.Claimed(d.data.HasEtc)
	names, err := files.Names(d.data.Path(persist.Deployments))
	for _, name := range names {
		switch id, notNumber := strconv.Atoi(name); {
		case err != nil, slices.Contains(claimed, id) && notNumber == nil:
		case strings.HasSuffix(name, persist.Unfinished):
			err = merge.RemoveAll(d.data.Path(persist.Deployments, name))
		case slices.Contains(s.Retired, id):
			err = d.removeRetired(id, s.InUse().Info.ID)
		case notNumber == nil:
			err = d.aside.Add(id)
		}
	}
	if err == nil {
		s.Retired = nil
	}
	return err
}

// removeRetired deletes a deployment's directory, or sets it aside if that would lose something.
func (d Dirs) removeRetired(id, inUse int) error {
	dir := d.data.Deployment(id)
	if carried, err := d.allCarriedTo(id, d.data.Deployment(inUse)); err != nil {
		return err
	} else if carried {
		return d.aside.Discard(string(dir))
	}
	// If there is no room for the mark, the directory is listed as unclaimed instead.
	_ = os.WriteFile(dir.Path(persist.GivenUpMark), nil, 0o600)
	return d.aside.Add(id)
}

// allCarriedTo reports whether the /etc in heir has received all that the node wrote to a deployment's /etc.
func (d Dirs) allCarriedTo(id int, heir persist.DeploymentDir) (bool, error) {
	if !d.data.HasEtc(id) {
		return true, nil
	}
	etc := persist.EtcOf(d.data, id)
	recorded, recordedErr := etc.RecordsCarriedFiles()
	marked, markedErr := files.Exists(d.data.Deployment(id).Path(persist.CarriedMark))
	if err := errors.Join(recordedErr, markedErr); err != nil {
		return false, fault.OnlyIO(err)
	}
	// An older release left only the mark. Trust it if the heir is a later deployment.
	if heirID, _ := strconv.Atoi(filepath.Base(string(heir))); !recorded && marked && id < heirID {
		return true, nil
	}
	paths, err := etc.Leftovers(persist.EtcIn(d.data, heir))
	return len(paths) == 0 && err == nil, fault.OnlyIO(err)
}
