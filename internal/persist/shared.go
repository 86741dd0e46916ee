package persist

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

const (
	// The first release's init leaves this in a home once it has added the image's
	// paths to the shared directories. It records nothing else, and never follows an image.
	populatedName = "populated"
	// inheritedName is added once those paths are among the origins.
	inheritedName = "inherited"
)

// Shared is the shared directories, as they stand to one deployment's tree.
type Shared struct {
	data  Dir
	id    int
	image merge.Image
	dirs  merge.Shared
	// earlier lists the deployments in dirs.Earlier.
	earlier []int
}

// Shared takes the configuration's follow.
func (d Dir) Shared(info deployment.Info, root string, follow []string) (*Shared, error) {
	list, err := info.Persistent(root)
	if err != nil {
		return nil, err
	}
	populated, err := d.homesWith(populatedName)
	if err != nil {
		return nil, err
	}
	target, err := d.target(info.ID, info.Version)
	if err != nil {
		return nil, err
	}
	s := &Shared{data: d, id: info.ID, image: merge.Image{}, dirs: merge.Shared{
		Dir: d.State(""), Records: filepath.Join(string(d), originsName), Follow: follow, Asides: d.asides(), Target: target,
		// Such a system would not get back what it needs after a fallback.
		KeepDropped: len(populated) > 0,
	}}
	for _, p := range list {
		s.image[p.Name] = filepath.Join(root, p.At)
	}
	return s, nil
}

// Unrecorded lists the deployments that put files in the shared directories, and left no origins.
func (d Dir) Unrecorded() ([]int, error) {
	populated, populatedErr := d.homesWith(populatedName)
	inherited, inheritedErr := d.homesWith(inheritedName)
	return slices.DeleteFunc(populated, func(id int) bool { return slices.Contains(inherited, id) }), errors.Join(populatedErr, inheritedErr)
}

// Inherit takes an unrecorded deployment's origins from its index. Add the oldest first.
func (s *Shared) Inherit(info deployment.Info, root string) error {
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

// Record saves what was inherited, so that it outlives those deployments.
func (s *Shared) Record() error {
	if len(s.earlier) == 0 {
		return nil
	}
	if err := s.dirs.Record(); err != nil {
		return err
	}
	for _, id := range s.earlier {
		if err := record.WriteFile(filepath.Join(s.data.home(id), inheritedName), nil, 0o644); err != nil {
			return err
		}
	}
	s.earlier, s.dirs.Earlier = nil, nil
	return nil
}

// markFile names the deployment that the directories were last merged with, once that is complete.
func (s *Shared) markFile() string { return filepath.Join(s.dirs.Records, "deployment") }

// Merged reports whether the directories need no Merge.
func (s *Shared) Merged() bool {
	for name := range s.image {
		if _, err := os.Stat(s.data.State(name)); err != nil {
			return false
		}
	}
	mark, _ := os.ReadFile(s.markFile()) // another Merge does no harm
	return string(mark) == strconv.Itoa(s.id) && s.dirs.FollowsAsBefore()
}

// Compare lists what the node has changed of the image's paths, and writes nothing.
func (s *Shared) Compare() ([]api.Change, error) { return s.dirs.Compare(s.image) }

// Local is these directories and the deployment's /etc, for a restore.
func (s *Shared) Local() merge.Local {
	return merge.Local{Etc: s.data.EtcOf(s.id), Shared: s.dirs, Image: s.image}
}

// Merge brings the directories to the deployment's image, and returns what Compare would have.
func (s *Shared) Merge() ([]api.Change, error) {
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
