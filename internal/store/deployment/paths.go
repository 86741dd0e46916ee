package deployment

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/osupgrade/osupgrade/internal/base/fault"
)

// Persistent is a directory that lives on the data partition.
type Persistent struct {
	// Name is the path as configured, and names the directory on data.
	Name string
	// At is where the image's links lead, and so where it is mounted.
	At string
}

// Persistent lists the directories to mount, parents first.
func (i Info) Persistent(root string) ([]Persistent, error) {
	return i.persistent(func(name string) (string, error) { return Resolve(root, name) })
}

func (i Info) persistent(resolve func(string) (string, error)) ([]Persistent, error) {
	standard := []string{"/var", "/home", "/root", "/srv"}
	var list []Persistent
	extra := slices.Sorted(slices.Values(i.Persist))
	for _, name := range slices.Concat(standard, extra) {
		name = path.Clean("/" + name)
		if within(name, "/etc") || slices.ContainsFunc(list, func(p Persistent) bool { return within(name, p.Name) }) {
			continue
		}
		at, err := resolve(name)
		if err != nil {
			return nil, err
		}
		for _, system := range []string{"/" + i.Init, "/" + Binary, "/usr/bin", "/usr/lib/modules", "/etc", "/proc", "/sys", "/dev", "/run"} {
			switch {
			case !within(system, at) && !within(at, system):
			case slices.Contains(standard, name):
				return nil, fault.Refused.Errorf("not-bootable", "%s in the image leads to %s, where it would hide or be hidden by %s: make it a directory", name, at, system)
			default:
				return nil, fault.Usage.Errorf("bad-config", "%s cannot persist, since it would hide or be hidden by %s: change persist", name, system)
			}
		}
		list = append(list, Persistent{Name: name, At: at})
	}
	return list, nil
}

// Resolve follows links inside root, and gives an absolute path as seen from there.
func Resolve(root, name string) (string, error) {
	root = filepath.Clean(root)
	full, err := securejoin.SecureJoin(root, name)
	return path.Clean("/" + strings.TrimPrefix(full, root)), err
}

func within(name, dir string) bool {
	return dir == "/" || name == dir || strings.HasPrefix(name, dir+"/")
}
