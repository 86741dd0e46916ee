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

	"github.com/osupgrade/osupgrade/internal/base/fault"
)

// The first release deletes what it does not know in homes, and never looks here.
const asideDir = "set-aside"

// Aside is an /etc that was the node's once, and that no deployment claims.
type Aside struct {
	// Name is the number of its deployment, with "-2" and so on if that is taken.
	Name string `json:"name"`
	// Path is below the data partition.
	Path string `json:"path"`
}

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
func (d Dir) Asides(claimed, retired []int) (list []Aside, err error) {
	for _, dir := range []string{asideDir, homes} {
		names, err := d.names(dir)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if id, err := strconv.Atoi(name); dir == asideDir || err == nil && !slices.Contains(claimed, id) && !slices.Contains(retired, id) {
				list = append(list, Aside{Name: name, Path: filepath.Join(dir, name, etcName)})
			}
		}
	}
	return list, nil
}

// Sweep deletes the /etc of the retired deployments, and what a killed run left
// unfinished. Any other that no deployment claims is set aside.
func (d Dir) Sweep(claimed, retired []int) error {
	names, err := d.names(homes)
	for _, name := range names {
		switch id, notNumber := strconv.Atoi(name); {
		case err != nil, slices.Contains(claimed, id) && notNumber == nil:
		case strings.HasSuffix(name, unfinished), slices.Contains(retired, id):
			err = os.RemoveAll(filepath.Join(string(d), homes, name))
		case notNumber == nil:
			err = d.setAside(id)
		}
	}
	return err
}

// Use gives a deployment the changes in an /etc that was set aside, and sets
// its own aside in turn. It returns what both that and the image changed.
func (d Dir) Use(name string, id int, image string) (conflicts []string, err error) {
	if err := d.findAside(name); err != nil {
		return nil, err
	}
	if conflicts, err = d.merge(id, image, d.aside(name)); err != nil {
		return nil, err
	}
	return conflicts, d.Drop(name)
}

// Drop deletes an /etc that was set aside.
func (d Dir) Drop(name string) error {
	if err := d.findAside(name); err != nil {
		return err
	}
	// Half of one must not be left to be used again.
	doomed := filepath.Join(string(d), homes, "dropped"+unfinished)
	if err := os.RemoveAll(doomed); err != nil {
		return err
	}
	if err := d.move(d.aside(name), doomed); err != nil {
		return err
	}
	return os.RemoveAll(doomed)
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
	all, err := d.Asides(nil, nil)
	for _, aside := range all {
		number, _, _ := strings.Cut(aside.Name, "-")
		id, _ := strconv.Atoi(number)
		last = max(last, id)
	}
	return last, err
}
