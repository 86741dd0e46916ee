package persist

import (
	"errors"
	"io/fs"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// seedList is the content of SeedList.
type seedList struct {
	Format int      `json:"format"`
	Paths  []string `json:"paths"`
}

// SaveSeedList records the paths of the files that install has put in /etc.
func SaveSeedList(data Dir, paths []string) error {
	return record.Save(data.Path(SeedList), seedList{Format: record.Format, Paths: paths})
}

// LoadSeedList returns those paths. recorded is false if the list is missing or damaged.
func LoadSeedList(data Dir) (paths []string, recorded bool, err error) {
	list, err := record.Load[seedList](data.Path(SeedList))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrDamaged) {
		return nil, false, nil
	}
	return list.Paths, true, err
}
