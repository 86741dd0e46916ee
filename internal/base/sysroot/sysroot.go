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
	// Etc stands for /etc.
	Etc string
	// Root holds the image's usr. Without it, /usr is this machine's.
	Root string
}

// place maps a name, and follows no link. /usr/local is not the image's.
func (s System) place(name string) string {
	switch {
	case s.Etc != "" && subpath.Within(name, "/etc"):
		return s.Etc + strings.TrimPrefix(name, "/etc")
	case s.Root != "" && subpath.Within(name, "/usr") && !subpath.Within(name, "/usr/local"):
		return filepath.Join(s.Root, name)
	}
	return name
}

// Path gives the file that the system means by name, with links followed as the system would.
// The name may also start with Etc. One outside /etc and /usr stays as it is.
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

// links is the system as securejoin looks at it.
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
