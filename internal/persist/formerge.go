package persist

import (
	"slices"

	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

// Package merge knows nothing of the partition's layout. These functions tell it where things are.

// EtcOf describes a deployment's /etc.
func EtcOf(data Dir, id int) merge.Etc {
	etc := EtcIn(data, data.Deployment(id))
	etc.ID = id
	return etc
}

// EtcIn describes the /etc in a directory that may be unfinished or set aside.
func EtcIn(data Dir, dir DeploymentDir) merge.Etc {
	return merge.Etc{
		Dir: dir.Path(LiveEtc), Image: dir.Path(ImageEtc), Records: dir.Path(EtcOrigins),
		Shared: data.Path(SharedDirs), Asides: AsidesOf(data),
		Seeded: func() ([]string, error) {
			paths, _, err := LoadSeedList(data)
			return paths, err
		},
	}
}

// AsidesOf describes where a merge puts the node's files that it replaces.
func AsidesOf(data Dir) merge.Asides {
	return merge.Asides{
		Dir: data.Path(SetAside), Draft: data.Path(SetAsideDraft), Counter: data.Path(SetAsideCounter),
		Shared: data.Path(SharedDirs), Etc: data.Etc,
	}
}

// TargetOf describes the deployment that a merge is for.
func TargetOf(data Dir, id int) (merge.Target, error) {
	others, err := data.DeploymentsWith(LiveEtc)
	return merge.Target{ID: id, Others: slices.DeleteFunc(others, func(other int) bool { return other == id })}, err
}
