package ids

import (
	"regexp"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// inContainer matches the paths of containers' files. The group that matches is the directory of the
// store that holds them: podman's, CRI-O's or Docker's, containerd's, or systemd's.
var inContainer = regexp.MustCompile(`^(.*?/(?:containers/storage|io\.containerd\.snapshotter\.v1\.[^/]+|lib/machines|lib/portables))/` +
	`|^(.*?)/(?:overlay2?/[^/]+/diff|vfs/dir/[^/]+|btrfs/subvolumes/[^/]+|volumes/[^/]+/_data)(?:/|$)`)

// containerStores recognises the files of containers. Their ids refer to the container's accounts, not the image's.
type containerStores struct {
	top beneath.Dir
	// rootful records, for each store seen so far, whether root owns it.
	rootful map[string]bool
}

// contains reports whether a path is in a store that root owns. A rootless store does not count: the
// container's root is mapped to the store's user, so its files must follow that user's id.
func (s containerStores) contains(name string) (bool, error) {
	match := inContainer.FindStringSubmatch(name)
	if match == nil {
		return false, nil
	}
	store := match[1] + match[2]
	if _, known := s.rootful[store]; !known {
		err := s.top.In(store, func(dir beneath.Dir, name string) error {
			st, err := dir.Stat(name)
			s.rootful[store] = err == nil && st.Uid == 0
			return err
		})
		if fault.IsIO(err) {
			return false, err
		}
	}
	return s.rootful[store], nil
}
