package reset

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
	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// Keepable turns the paths that a reset is to keep into their names on the data partition. The paths in
// named must exist, and those in usual need not. Keeping a path also keeps the shared directories
// that are mounted below it and, if it is a link, its target.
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
	// A link is kept even if its target is missing, or is outside the node's state.
	dir, _, err := v.resolve(path.Dir(path.Clean(given)))
	if err != nil {
		return nil, cmp.Or(fault.OnlyIO(err), noSuchPath)
	}
	own := path.Join(dir, path.Base(path.Clean(given)))
	at, links, err := v.resolve(given)
	if err != nil {
		return nil, cmp.Or(fault.OnlyIO(err), noSuchPath)
	}
	if v.storedName(own) == "" && v.storedName(at) == "" {
		dirs := []string{"/etc"}
		for _, p := range v.shared {
			dirs = append(dirs, p.Name)
		}
		return nil, fault.Usage.Errorf(reason.Usage, "%s cannot be kept, since a reset changes only %s: name a path in those", given, strings.Join(dirs, ", "))
	}
	paths := append(links, at)
	for _, p := range v.shared {
		if v.storedName(at) != "" && subpath.Within(p.At, at) {
			paths = append(paths, p.At)
		}
	}
	var names []string
	for _, p := range paths {
		if name := v.storedName(p); name != "" && utf8.ValidString(name) {
			names = append(names, name)
		}
	}
	if names, err = v.Existing(names); err != nil {
		return nil, err
	} else if !slices.Contains(names, v.storedName(own)) && !slices.Contains(names, v.storedName(at)) {
		return nil, noSuchPath
	}
	return names, nil
}

// Existing returns which of these names on the data partition exist. It follows no link.
func (v View) Existing(names []string) (found []string, err error) {
	for _, name := range names {
		if _, err := v.node.Lstat(name); err == nil {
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

// keeperOf returns the kept path that is name or one of its parents, or "" if there is none.
func keeperOf(name string, kept map[string]bool) string {
	for ; name != "/"; name = path.Dir(name) {
		if kept[name] {
			return name
		}
	}
	return ""
}
