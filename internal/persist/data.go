package persist

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
)

// HasEtc is false only if the deployment is known to have no /etc. An /etc that
// cannot be read counts as present, so that the next step fails on it.
func (d Dir) HasEtc(id int) bool {
	_, err := os.Lstat(d.Etc(id))
	return !errors.Is(err, fs.ErrNotExist)
}

// DeploymentsWith lists, in ascending order, the deployments whose directory has the file.
func (d Dir) DeploymentsWith(file DeploymentFile) (list []int, err error) {
	names, err := files.Names(d.Path(Deployments))
	for _, name := range names {
		if id, notNumber := strconv.Atoi(name); notNumber == nil {
			_, statErr := os.Lstat(d.Deployment(id).Path(file))
			if err = errors.Join(err, fault.OnlyIO(statErr)); statErr == nil {
				list = append(list, id)
			}
		}
	}
	slices.Sort(list)
	return list, err
}

// Sync flushes the partition.
func (d Dir) Sync() error { return record.SyncFS(string(d)) }

// MakePrivate lets only root enter the data partition. Users reach their files where the shared
// directories are mounted, below the image's own directories, whose modes may be what protects them.
func (d Dir) MakePrivate() error { return record.MakePrivate(string(d)) }

// WriteFile adds a file to an /etc. A symbolic link in there cannot lead it outside.
func WriteFile(etc, name string, content []byte) error {
	root, err := os.OpenRoot(etc)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	return root.WriteFile(name, content, 0o644)
}
