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

	"github.com/osupgrade/osupgrade/pkg/node/api"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
)

// The first release deletes what it does not know in homes, and never looks here.
const asideDir = "set-aside"

func (d Dir) aside(name string) string { return filepath.Join(string(d), asideDir, name) }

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

// Asides lists what is set aside, and what Sweep would set aside.
func (d Dir) Asides(s *state.State) (list []api.Aside, err error) {
	claimed, retired := s.Claimed(d.Has), s.Retired
	for _, dir := range []string{asideDir, homes} {
		names, err := d.names(dir)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if id, err := strconv.Atoi(name); dir == asideDir || err == nil && !slices.Contains(claimed, id) && !slices.Contains(retired, id) {
				list = append(list, api.Aside{Name: name, Path: filepath.Join(dir, name, etcName)})
			}
		}
	}
	return list, nil
}

// Earlier lists, below the partition, each /etc that the node may have used
// since the one in use, and whose changes nothing has carried on.
func (d Dir) Earlier(s *state.State) (etcs []string, err error) {
	asides, err := d.Asides(s)
	for _, aside := range asides {
		etcs = append(etcs, aside.Path)
	}
	for _, other := range s.Deployments {
		if id := other.Info.ID; id > s.InUse().Info.ID && !s.Superseded(other) && d.Has(id) {
			etcs = append(etcs, Dir("").Etc(id))
		}
	}
	return etcs, err
}

// Sweep deletes the /etc of the retired deployments, and what a killed run left
// unfinished. Any other that no deployment claims is set aside.
func (d Dir) Sweep(s *state.State) error {
	claimed, retired := s.Claimed(d.Has), s.Retired
	names, err := d.names(homes)
	for _, name := range names {
		switch id, notNumber := strconv.Atoi(name); {
		case err != nil, slices.Contains(claimed, id) && notNumber == nil:
		case strings.HasSuffix(name, unfinished), slices.Contains(retired, id):
			err = merge.RemoveAll(filepath.Join(string(d), homes, name))
		case notNumber == nil:
			err = d.setAside(id)
		}
	}
	if err == nil {
		s.Retired = nil
	}
	return err
}

// Use gives a deployment the changes in an /etc that was set aside, and sets
// its own aside in turn. It returns those changes.
func (d Dir) Use(name string, id int, image string) (changes []api.Change, err error) {
	if err := d.findAside(name); err != nil {
		return nil, err
	}
	if changes, err = d.merge(id, image, d.aside(name)); err != nil {
		return nil, err
	}
	return changes, d.Drop(name)
}

// Drop deletes an /etc that was set aside.
func (d Dir) Drop(name string) error {
	if err := d.findAside(name); err != nil {
		return err
	}
	// Half of one must not be left to be used again.
	doomed := filepath.Join(string(d), homes, "dropped"+unfinished)
	if err := merge.RemoveAll(doomed); err != nil {
		return err
	}
	if err := d.move(d.aside(name), doomed); err != nil {
		return err
	}
	return merge.RemoveAll(doomed)
}

func (d Dir) findAside(name string) error {
	names, err := d.names(asideDir)
	if err == nil && !slices.Contains(names, name) {
		return fault.Usage.Errorf("no-such-etc", "no /etc is set aside as %q: osupgrade status lists them", name)
	}
	return err
}

// LastID is the highest deployment that has left something here.
func (d Dir) LastID() (last int, err error) {
	all, err := d.Asides(new(state.State))
	for _, aside := range all {
		number, _, _ := strings.Cut(aside.Name, "-")
		id, _ := strconv.Atoi(number)
		last = max(last, id)
	}
	return last, err
}
