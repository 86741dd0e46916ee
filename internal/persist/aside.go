package persist

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

const (
	// asideDir holds all that is set aside. The first release deletes what it does not know in homes, and never looks here.
	asideDir = "set-aside"
	// givenUpName marks a home whose deployment was removed on purpose.
	givenUpName = "given-up"
)

func (d Dir) aside(name string) string { return filepath.Join(string(d), asideDir, name) }

func (d Dir) asides() merge.Asides {
	return merge.Asides{Dir: d.aside(""), Draft: filepath.Join(string(d), homes, asideDir+unfinished), Counter: d.aside("") + ".last", Shared: d.State(""), Etc: d.Etc}
}

// FinishRestore takes back a restore that was killed halfway.
func (d Dir) FinishRestore() error { return d.asides().Recover() }

func (d Dir) setAside(id int) error {
	name := strconv.Itoa(id)
	for n := 2; ; n++ {
		if err := d.move(d.home(id), d.aside(name)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		name = fmt.Sprintf("%d-%d", id, n)
	}
}

func (d Dir) names(dir string) (names []string, err error) {
	entries, err := os.ReadDir(filepath.Join(string(d), dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
}

// Asides lists what is set aside, and each /etc that Sweep will set aside since nothing claims it.
func (d Dir) Asides(s *state.State) (list []api.Aside, err error) {
	batches, batchesErr := d.asides().Batches()
	names, namesErr := d.names(asideDir)
	inHomes, homesErr := d.names(homes)
	if err := errors.Join(batchesErr, namesErr, homesErr); err != nil {
		return nil, err
	}
	for _, name := range names {
		aside := api.Aside{Name: name, Path: filepath.Join(asideDir, name), Paths: len(batches[name].Paths)}
		switch cause, _, _ := strings.Cut(name, "-"); {
		case batches[name].Cause != "":
			aside.Cause, aside.Path = batches[name].Cause, filepath.Join(aside.Path, "files")
		case deploymentOf(name) == 0:
			aside.Cause = api.AsideCause(cause)
		default:
			aside.Cause, aside.Path = api.AsideUnclaimed, filepath.Join(aside.Path, etcName)
			if givenUp, err := Dir(d.aside(name)).sub(givenUpName).exists(); onlyIO(err) != nil {
				return nil, err
			} else if givenUp {
				aside.Cause = api.AsideGivenUp
			}
		}
		list = append(list, aside)
	}
	claimed := s.Claimed(d.Has)
	for _, name := range inHomes {
		if id, err := strconv.Atoi(name); err == nil && !slices.Contains(claimed, id) && !slices.Contains(s.Retired, id) {
			list = append(list, api.Aside{Name: name, Path: filepath.Join(homes, name, etcName), Cause: api.AsideUnclaimed})
		}
	}
	return list, nil
}

// deploymentOf gives the deployment whose /etc is set aside under a name, or zero if it is no /etc.
func deploymentOf(name string) int {
	number, _, _ := strings.Cut(name, "-")
	id, _ := strconv.Atoi(number)
	return id
}

// FindAside gives what is set aside under a name that somebody has typed, and the node's paths that only it has.
func (d Dir) FindAside(s *state.State, name string) (aside api.Aside, paths []string, err error) {
	list, err := d.Asides(s)
	if err != nil {
		return aside, nil, err
	}
	i := slices.IndexFunc(list, func(a api.Aside) bool { return a.Name == name })
	if i < 0 {
		return aside, nil, fault.Usage.Errorf(reason.NotSetAside, "nothing is set aside as %q: osupgrade status lists what is", name)
	}
	if aside = list[i]; aside.IsEtc() {
		paths, err = d.etcIn(filepath.Join(string(d), filepath.Dir(aside.Path))).Leftovers(d.EtcOf(s.InUse().Info.ID))
		return aside, paths, onlyIO(err)
	}
	batches, err := d.asides().Batches()
	return aside, batches[name].Paths, err
}

// Earlier lists, below the partition, each /etc that the node may have used
// since the one in use, and whose changes nothing has carried on and nobody has given up.
func (d Dir) Earlier(s *state.State) (etcs []string, err error) {
	asides, err := d.Asides(s)
	for _, aside := range asides {
		if aside.Cause == api.AsideUnclaimed {
			etcs = append(etcs, aside.Path)
		}
	}
	for _, other := range s.Deployments {
		if id := other.Info.ID; id > s.InUse().Info.ID && !s.Superseded(other) && d.Has(id) {
			etcs = append(etcs, Dir("").Etc(id))
		}
	}
	return etcs, err
}

// Sweep deletes what a killed run left unfinished, and each retired deployment's /etc that holds
// nothing of its own. Any other /etc that no deployment claims is set aside.
func (d Dir) Sweep(s *state.State) error {
	if err := d.FinishRestore(); err != nil {
		return err
	}
	claimed := s.Claimed(d.Has)
	names, err := d.names(homes)
	for _, name := range names {
		switch id, notNumber := strconv.Atoi(name); {
		case err != nil, slices.Contains(claimed, id) && notNumber == nil:
		case strings.HasSuffix(name, unfinished):
			err = merge.RemoveAll(filepath.Join(string(d), homes, name))
		case slices.Contains(s.Retired, id):
			err = d.giveUp(id, s.InUse().Info.ID)
		case notNumber == nil:
			err = d.setAside(id)
		}
	}
	if err == nil {
		s.Retired = nil
	}
	return err
}

func (d Dir) giveUp(id, inUse int) error {
	if spent, err := d.spent(id, d.home(inUse)); err != nil {
		return err
	} else if spent {
		return d.discard(d.home(id))
	}
	// With no room for the mark it still is set aside, as one that nothing claims.
	_ = os.WriteFile(filepath.Join(d.home(id), givenUpName), nil, 0o600)
	return d.setAside(id)
}

// spent reports whether nothing that the node wrote is lost with a deployment's /etc, given the home in use.
func (d Dir) spent(id int, inUse string) (bool, error) {
	if !d.Has(id) {
		return true, nil
	}
	etc := d.EtcOf(id)
	knows, knowsErr := etc.KnowsWhatItPassedOn()
	carried, carriedErr := Dir(d.home(id)).sub(carriedName).exists()
	if err := errors.Join(knowsErr, carriedErr); err != nil {
		return false, onlyIO(err)
	}
	// An older release recorded only that it passed its changes on.
	if !knows && carried && id < deploymentOf(filepath.Base(inUse)) {
		return true, nil
	}
	paths, err := etc.Leftovers(d.etcIn(inUse))
	return len(paths) == 0 && err == nil, onlyIO(err)
}

// Use gives a deployment the changes in an /etc that was set aside, and sets
// its own aside in turn. It returns those changes.
func (d Dir) Use(name string, id int, image string) (changes []api.Change, err error) {
	if err := d.FindEtc(name); err != nil {
		return nil, err
	}
	if changes, err = d.merge(id, image, d.aside(name)); err != nil {
		return nil, err
	}
	return changes, d.Drop(name)
}

// FindEtc fails unless a whole /etc is set aside under a name.
func (d Dir) FindEtc(name string) error {
	names, err := d.names(asideDir)
	if err == nil && (!slices.Contains(names, name) || deploymentOf(name) == 0) {
		return fault.Usage.Errorf(reason.NoSuchEtc, "no /etc is set aside as %q: osupgrade status lists them", name)
	}
	return err
}

// Drop deletes what FindAside or FindEtc has found.
func (d Dir) Drop(name string) error { return d.discard(d.aside(name)) }

// discard renames a directory before it deletes it, so that half of one is never taken for the whole.
func (d Dir) discard(dir string) error {
	doomed := filepath.Join(string(d), homes, "dropped"+unfinished)
	if err := merge.RemoveAll(doomed); err != nil {
		return err
	}
	// On a full partition a new name may not fit.
	if err := d.move(dir, doomed); errors.Is(err, syscall.ENOSPC) {
		doomed = dir
	} else if err != nil {
		return err
	}
	return merge.RemoveAll(doomed)
}

// SetFailedResetAside keeps what the node wrote while it ran on a fresh state that was then given up.
func (d Dir) SetFailedResetAside() error {
	if found, err := d.sub(resetFailed).exists(); !found {
		return err
	}
	name, err := d.asides().FreeName(api.AsideReset)
	if err != nil {
		return err
	}
	return d.move(string(d.sub(resetFailed)), d.aside(name))
}

// LastID is the highest deployment that has left something here.
func (d Dir) LastID() (last int, err error) {
	all, err := d.Asides(new(state.State))
	for _, aside := range all {
		last = max(last, deploymentOf(aside.Name))
	}
	return last, err
}
