// Package sysroot finds the files of a system that is not the running one.
package sysroot

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/osupgrade/osupgrade/internal/base/podmanconf"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// System says where /etc and /usr are. The zero value is the running system.
type System struct {
	// Etc is the directory to use in place of /etc.
	Etc string
	// Root is the directory that contains the image's usr. If it is empty, this machine's /usr is used.
	Root string
}

// place maps a path of the system to a path on this machine, without following links. /usr/local is not mapped,
// because it does not come from the image.
func (s System) place(name string) string {
	switch {
	case s.Etc != "" && subpath.Within(name, "/etc"):
		return s.Etc + strings.TrimPrefix(name, "/etc")
	case s.Root != "" && subpath.Within(name, "/usr") && !subpath.Within(name, "/usr/local"):
		return filepath.Join(s.Root, name)
	}
	return name
}

// Path maps a path of the system to a path on this machine, and follows links as that system would. name may also
// start with Etc. A path outside /etc and /usr is returned unchanged.
func (s System) Path(name string) (string, error) {
	if rest, ok := strings.CutPrefix(name, s.Etc+"/"); ok && s.Etc != "" {
		name = "/etc/" + rest
	}
	if s.place(name) == name {
		return name, nil
	}
	resolved, err := securejoin.SecureJoinVFS("/", name, links{s})
	return s.place(resolved), err
}

// Find is Path for a file that may be absent. A link that leads nowhere is an error.
func (s System) Find(name string) (path string, found bool, err error) {
	if path, err = s.Path(name); err != nil {
		return "", false, err
	}
	if found, err = podmanconf.Exists(path); found || err != nil || name == "/" {
		return path, found, err
	}
	dir, found, err := s.Find(filepath.Dir(name))
	if !found {
		return path, false, err
	}
	link := filepath.Join(dir, filepath.Base(name))
	if target, err := os.Readlink(link); err == nil {
		return path, false, fmt.Errorf("%s is a link to %s, which is missing: restore that, or remove the link", link, target)
	}
	return path, false, nil
}

// links lets securejoin read the system's links.
type links struct{ System }

func (l links) Lstat(name string) (fs.FileInfo, error) {
	if name = filepath.Clean(name); name == "/etc" {
		return os.Stat(l.place(name)) // what stands for it may be a link of this machine's
	}
	return os.Lstat(l.place(name))
}

func (l links) Readlink(name string) (string, error) {
	return os.Readlink(l.place(filepath.Clean(name)))
}
