// Package shareddir brings the directories that all deployments share, such as /var and /opt, up to date with an image.
package shareddir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Dirs is the shared directories, together with the deployment whose image they are compared or merged with.
type Dirs struct {
	data  persist.Dir
	id    int
	image merge.Image
	dirs  merge.Shared
	// earlier lists the deployments in dirs.Earlier.
	earlier []int
}

// Open returns the shared directories for the deployment whose tree is at root. follow is the setting of that name.
func Open(data persist.Dir, info deployment.Info, root string, follow []string) (*Dirs, error) {
	list, err := info.Persistent(root)
	if err != nil {
		return nil, err
	}
	populated, err := data.DeploymentsWith(persist.PopulatedMark)
	if err != nil {
		return nil, err
	}
	target, err := persist.TargetOf(data, info.ID)
	if err != nil {
		return nil, err
	}
	target.Version = info.Version
	s := &Dirs{data: data, id: info.ID, image: merge.Image{}, dirs: merge.Shared{
		Dir: data.Path(persist.SharedDirs), Records: data.Path(persist.SharedOrigins), Follow: follow, Asides: persist.AsidesOf(data), Target: target,
		// After a fallback, an older init would not bring back the files that a later image has dropped.
		KeepDropped: len(populated) > 0,
	}}
	for _, p := range list {
		s.image[p.Name] = filepath.Join(root, p.At)
	}
	return s, nil
}

// Unrecorded lists the deployments whose older init put files in the shared directories without recording their origins.
func Unrecorded(data persist.Dir) ([]int, error) {
	populated, populatedErr := data.DeploymentsWith(persist.PopulatedMark)
	inherited, inheritedErr := data.DeploymentsWith(persist.InheritedMark)
	return slices.DeleteFunc(populated, func(id int) bool { return slices.Contains(inherited, id) }), errors.Join(populatedErr, inheritedErr)
}

// Inherit takes the origins of an unrecorded deployment's files from its file index. Call it for the oldest deployment first.
func (s *Dirs) Inherit(info deployment.Info, root string) error {
	list, err := info.Persistent(root)
	if err != nil {
		return err
	}
	earlier := merge.Earlier{Index: filepath.Join(root, deployment.Index), At: map[string]string{}}
	for _, p := range list {
		earlier.At[p.Name] = p.At
	}
	s.earlier, s.dirs.Earlier = append(s.earlier, info.ID), append(s.dirs.Earlier, earlier)
	return nil
}

// Record saves the origins that Inherit has found, so that they outlive those deployments.
func (s *Dirs) Record() error {
	if len(s.earlier) == 0 {
		return nil
	}
	if err := s.dirs.Record(); err != nil {
		return err
	}
	for _, id := range s.earlier {
		if err := record.WriteFile(s.data.Deployment(id).Path(persist.InheritedMark), nil, 0o644); err != nil {
			return err
		}
	}
	s.earlier, s.dirs.Earlier = nil, nil
	return nil
}

// markFile has the number of the deployment that the last merge was for. It is missing while a merge is incomplete.
func (s *Dirs) markFile() string { return filepath.Join(s.dirs.Records, "deployment") }

// Merged reports whether the directories need no Merge.
func (s *Dirs) Merged() bool {
	for name := range s.image {
		if _, err := os.Stat(s.data.State(name)); err != nil {
			return false
		}
	}
	mark, _ := os.ReadFile(s.markFile()) // if it cannot be read, merging again does no harm
	return string(mark) == strconv.Itoa(s.id) && s.dirs.FollowsAsBefore()
}

// Compare lists the image's paths that the node has changed. It writes nothing.
func (s *Dirs) Compare() ([]api.Change, error) { return s.dirs.Compare(s.image) }

// Local returns these directories together with the deployment's /etc, as diff and restore need them.
func (s *Dirs) Local() merge.Local {
	return merge.Local{Etc: persist.EtcOf(s.data, s.id), Shared: s.dirs, Image: s.image}
}

// Merge brings the directories up to date with the image. It returns the same list as Compare.
func (s *Dirs) Merge() ([]api.Change, error) {
	if err := s.Record(); err != nil {
		return nil, err
	}
	if err := os.Remove(s.markFile()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	changes, err := s.dirs.Merge(s.image)
	if err != nil {
		return nil, err
	}
	return changes, record.WriteFile(s.markFile(), []byte(strconv.Itoa(s.id)), 0o644)
}
