package deployment

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// Persistent is a directory that lives on the data partition.
type Persistent struct {
	// Name is the path as configured, and names the directory on data.
	Name string
	// At is where the image's links lead, and so where it is mounted.
	At string
}

// UsualPaths are where kubelet, k3s, RKE2, CNI plugins and installers write.
var UsualPaths = []string{"/opt", "/usr/local", "/usr/libexec/kubernetes"}

// Persistent lists the directories to mount, parents first.
func (i Info) Persistent(root string) ([]Persistent, error) { return i.PersistentIn(os.DirFS(root)) }

// usualPaths leaves out what an image has made a file of, or a link into the system.
func (i Info) usualPaths(tree fs.FS) []string {
	names := slices.Clone(i.FamilyPaths)
	if i.Defaults > 0 {
		names = append(names, UsualPaths...)
	}
	return slices.DeleteFunc(names, func(name string) bool {
		err := Info{Init: i.Init, Persist: []string{name}}.Check(tree)
		return err != nil && !fault.IsIO(err)
	})
}

// PersistentIn is Persistent for a tree that need not be on a disk.
func (i Info) PersistentIn(tree fs.FS) ([]Persistent, error) {
	standard := []string{"/var", "/home", "/root", "/srv"}
	var list []Persistent
	extra := slices.Sorted(slices.Values(slices.Concat(i.Persist, i.usualPaths(tree))))
	for _, name := range slices.Concat(standard, extra) {
		name = path.Clean("/" + name)
		if subpath.Within(name, "/etc") || slices.ContainsFunc(list, func(p Persistent) bool { return subpath.Within(name, p.Name) }) {
			continue
		}
		at, err := resolveIn(tree, name)
		if err != nil {
			return nil, err
		}
		for _, system := range []string{"/" + cmp.Or(i.Init, Binary), "/" + Binary, "/usr/bin", "/usr/lib/modules", "/etc", "/proc", "/sys", "/dev", "/run"} {
			switch {
			case !subpath.Within(system, at) && !subpath.Within(at, system):
			case slices.Contains(standard, name):
				return nil, fault.Refused.Errorf(reason.NotBootable, "%s in the image leads to %s, where it would hide or be hidden by %s: make it a directory", name, at, system)
			default:
				return nil, fault.Usage.Errorf(reason.BadConfig, "%s cannot persist, since it would hide or be hidden by %s: change persist", name, system)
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
