package adopted

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// tally adds files up under some names.
type tally map[string]api.Portion

func (t tally) add(name string, info fs.FileInfo) {
	t[name] = api.Portion{Path: name, Files: t[name].Files + 1, Bytes: t[name].Bytes + info.Size()}
}

func (t tally) list() (portions []api.Portion) {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		portions = append(portions, t[name])
	}
	return portions
}

// eachFile visits all below dir that can be read and is no directory.
func eachFile(dir string, visit func(name string, info fs.FileInfo)) {
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				visit(name, info)
			}
		}
		return nil
	})
}
