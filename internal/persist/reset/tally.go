package reset

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Tally counts the files that a reset would delete, by directory, and those that it would keep.
func Tally(data persist.Dir, id int, keep []string) (deletes, keeps []api.Portion, err error) {
	kept, portions := map[string]bool{}, map[string]api.Portion{}
	for _, name := range keep {
		kept[name], portions[name] = true, api.Portion{Path: name}
	}
	for top, at := range map[string]string{data.Etc(id): "/etc", data.Path(persist.SharedDirs): ""} {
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

// groupOf returns the directory of the application or the user that a file belongs to.
func groupOf(name string) string {
	parts, depth := strings.Split(path.Dir(name), "/"), 2
	switch {
	case subpath.Within(name, "/var/lib"):
		depth = 3
	case subpath.Within(name, "/etc", "/root"):
		depth = 1
	}
	return strings.Join(parts[:min(len(parts), depth+1)], "/")
}
