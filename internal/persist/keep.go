package persist

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Keepable turns the paths that a reset is to keep into those that UseFresh takes. Each of named
// has to be there, and any of usual may be missing. A path is kept with all that the system shows
// there: the shared directories that are mounted below it, and where it leads if it is a link.
func (v View) Keepable(named, usual []string) ([]string, error) {
	var kept []string
	for i, given := range slices.Concat(named, usual) {
		names, err := v.namesToKeep(given)
		if err != nil && (i < len(named) || !errors.Is(err, fault.Usage)) {
			return nil, err
		}
		kept = append(kept, names...)
	}
	return Outermost(kept), nil
}

func (v View) namesToKeep(given string) ([]string, error) {
	if !path.IsAbs(given) || !utf8.ValidString(given) {
		return nil, fault.Usage.Errorf(reason.Usage, "%q cannot be kept: name an absolute path, in UTF-8", given)
	}
	noSuchPath := fault.Usage.Errorf(reason.Usage, "%s cannot be kept, since the node has no such path: check its spelling", given)
	// A link is kept even if it leads nowhere, or out of the node's state.
	dir, _, err := v.resolve(path.Dir(path.Clean(given)))
	if err != nil {
		return nil, cmp.Or(onlyIO(err), noSuchPath)
	}
	own := path.Join(dir, path.Base(path.Clean(given)))
	at, links, err := v.resolve(given)
	if err != nil {
		return nil, cmp.Or(onlyIO(err), noSuchPath)
	}
	if v.stateName(own) == "" && v.stateName(at) == "" {
		dirs := []string{"/etc"}
		for _, p := range v.shared {
			dirs = append(dirs, p.Name)
		}
		return nil, fault.Usage.Errorf(reason.Usage, "%s cannot be kept, since a reset changes only %s: name a path in those", given, strings.Join(dirs, ", "))
	}
	paths := append(links, at)
	for _, p := range v.shared {
		if v.stateName(at) != "" && fileindex.Under(p.At, at) {
			paths = append(paths, p.At)
		}
	}
	var names []string
	for _, p := range paths {
		if name := v.stateName(p); name != "" && utf8.ValidString(name) {
			names = append(names, name)
		}
	}
	if names, err = v.Existing(names); err != nil {
		return nil, err
	} else if !slices.Contains(names, v.stateName(own)) && !slices.Contains(names, v.stateName(at)) {
		return nil, noSuchPath
	}
	return names, nil
}

// Existing gives those of some paths that the node has, by their names on the partition. It follows no link.
func (v View) Existing(names []string) (found []string, err error) {
	for _, name := range names {
		if _, err := v.data.statKept(v.id, name); err == nil {
			found = append(found, name)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return found, nil
}

// Outermost sorts paths, and leaves out those that are below another.
func Outermost(names []string) []string {
	kept := map[string]bool{}
	for _, name := range names {
		kept[name] = true
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(kept)), func(name string) bool { return keeperOf(path.Dir(name), kept) != "" })
}

// keeperOf gives the kept path that name is, or is below, or "".
func keeperOf(name string, kept map[string]bool) string {
	for ; name != "/"; name = path.Dir(name) {
		if kept[name] {
			return name
		}
	}
	return ""
}

// Tally counts the files that a reset would delete, by directory, and those that it would keep.
func (d Dir) Tally(id int, keep []string) (deletes, keeps []api.Portion, err error) {
	kept, portions := map[string]bool{}, map[string]api.Portion{}
	for _, name := range keep {
		kept[name], portions[name] = true, api.Portion{Path: name}
	}
	for top, at := range map[string]string{d.Etc(id): "/etc", d.State(""): ""} {
		files, err := footprint.Read(top)
		if err != nil {
			return nil, nil, err
		}
		for _, f := range files {
			if f.Type != fileindex.Dir {
				name := at + "/" + f.Path
				key := cmp.Or(keeperOf(name, kept), groupOf(name))
				portions[key] = api.Portion{Path: key, Files: portions[key].Files + 1, Bytes: portions[key].Bytes + f.Size}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(portions)) {
		if kept[name] {
			keeps = append(keeps, portions[name])
		} else {
			deletes = append(deletes, portions[name])
		}
	}
	return deletes, keeps, nil
}

// groupOf gives the directory of the application or the user that a file belongs to.
func groupOf(name string) string {
	parts, depth := strings.Split(path.Dir(name), "/"), 2
	switch {
	case fileindex.Under(name, "/var/lib"):
		depth = 3
	case fileindex.Under(name, "/etc"), fileindex.Under(name, "/root"):
		depth = 1
	}
	return strings.Join(parts[:min(len(parts), depth+1)], "/")
}
