package aside

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// relative gives paths from the top of the data partition, as users are shown them.
const relative persist.Dir = ""

// List returns what is set aside, and each /etc that the next sweep will set aside because it belongs to no deployment.
func (a Store) List(s *state.State) (list []api.Aside, err error) {
	batches, batchesErr := persist.AsidesOf(a.data).Batches()
	names, namesErr := files.Names(a.data.Path(persist.SetAside))
	deployments, deploymentsErr := files.Names(a.data.Path(persist.Deployments))
	if err := errors.Join(batchesErr, namesErr, deploymentsErr); err != nil {
		return nil, err
	}
	for _, name := range names {
		aside := api.Aside{Name: name, Path: relative.Path(persist.SetAside, name), Paths: len(batches[name].Paths)}
		switch cause, _, _ := strings.Cut(name, "-"); {
		case batches[name].Cause != "":
			aside.Cause, aside.Path = batches[name].Cause, filepath.Join(aside.Path, merge.BatchFiles)
		case deploymentOf(name) == 0:
			aside.Cause = api.AsideCause(cause)
		default:
			aside.Cause, aside.Path = api.AsideUnclaimed, persist.DeploymentDir(aside.Path).Path(persist.LiveEtc)
			if givenUp, err := files.Exists(persist.DeploymentDir(a.path(name)).Path(persist.GivenUpMark)); fault.OnlyIO(err) != nil {
				return nil, err
			} else if givenUp {
				aside.Cause = api.AsideGivenUp
			}
		}
		list = append(list, aside)
	}
	claimed := s.Claimed(a.data.HasEtc)
	for _, name := range deployments {
		if id, err := strconv.Atoi(name); err == nil && !slices.Contains(claimed, id) && !slices.Contains(s.Retired, id) {
			list = append(list, api.Aside{Name: name, Path: relative.Path(persist.Deployments, name, string(persist.LiveEtc)), Cause: api.AsideUnclaimed})
		}
	}
	return list, nil
}

// Find returns what is set aside under a name that a user has typed, and the paths of which it has the only copy.
func (a Store) Find(s *state.State, name string) (aside api.Aside, paths []string, err error) {
	list, err := a.List(s)
	if err != nil {
		return aside, nil, err
	}
	i := slices.IndexFunc(list, func(a api.Aside) bool { return a.Name == name })
	if i < 0 {
		return aside, nil, fault.Usage.Errorf(reason.NotSetAside, "nothing is set aside as %q: osupgrade status lists what is", name)
	}
	if aside = list[i]; aside.IsEtc() {
		dir := persist.DeploymentDir(filepath.Join(string(a.data), filepath.Dir(aside.Path)))
		paths, err = persist.EtcIn(a.data, dir).Leftovers(persist.EtcOf(a.data, s.InUse().Info.ID))
		return aside, paths, fault.OnlyIO(err)
	}
	batches, err := persist.AsidesOf(a.data).Batches()
	return aside, batches[name].Paths, err
}

// FindEtc fails unless a whole /etc is set aside under a name that a user has typed.
func (a Store) FindEtc(name string) (persist.DeploymentDir, error) {
	names, err := files.Names(a.data.Path(persist.SetAside))
	if err != nil {
		return "", err
	}
	if !slices.Contains(names, name) || deploymentOf(name) == 0 {
		return "", fault.Usage.Errorf(reason.NoSuchEtc, "no /etc is set aside as %q: osupgrade status lists them", name)
	}
	return persist.DeploymentDir(a.path(name)), nil
}

// StrandedEtcs lists each /etc that may hold later settings than the one in use: no deployment has
// taken over its changes, and nobody has removed it on purpose. The paths are relative to the partition.
func (a Store) StrandedEtcs(s *state.State) (etcs []string, err error) {
	list, err := a.List(s)
	for _, aside := range list {
		if aside.Cause == api.AsideUnclaimed {
			etcs = append(etcs, aside.Path)
		}
	}
	for _, other := range s.Deployments {
		if id := other.Info.ID; s.PassedBy(other) && !s.Superseded(other) && a.data.HasEtc(id) {
			etcs = append(etcs, relative.Etc(id))
		}
	}
	// A deployment that has never booted keeps its parent's /etc in place, also when the parent is gone.
	for _, id := range s.Claimed(a.data.HasEtc) {
		if s.Find(id) == nil && id != s.InUse().Info.Parent && !slices.Contains(s.Retired, id) && a.data.HasEtc(id) {
			etcs = append(etcs, relative.Etc(id))
		}
	}
	return etcs, err
}

// LastID returns the highest number of a deployment that has a directory, in use or set aside.
func (a Store) LastID() (last int, err error) {
	list, err := a.List(new(state.State))
	for _, aside := range list {
		last = max(last, deploymentOf(aside.Name))
	}
	return last, err
}
