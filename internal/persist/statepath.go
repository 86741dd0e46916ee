package persist

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// inState calls do with a path of /etc or the shared directories, by the name that it has on
// the partition. It follows no link on the way.
func (d Dir) inState(id int, name string, do func(file string) error) error {
	top := Dir(d.State(""))
	if fileindex.Under(name, "/etc") {
		top = Dir(d.home(id))
	}
	err := top.in(name[1:], func(parent beneath.Dir, name string) error { return do(parent.Path(name)) })
	if isUnreachable(err) {
		return fs.ErrNotExist
	}
	return err
}

func (d Dir) statKept(id int, name string) (info fs.FileInfo, err error) {
	err = d.inState(id, name, func(file string) (err error) {
		info, err = os.Lstat(file)
		return err
	})
	return info, err
}

func (d Dir) readState(id int, name string) (content []byte, err error) {
	err = d.inState(id, name, func(file string) (err error) {
		content, err = readRegular(file)
		return err
	})
	return content, err
}

// readRegular takes anything but a regular file for a missing one, and reads at most 64 MiB.
func readRegular(file string) ([]byte, error) {
	if info, err := os.Lstat(file); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fs.ErrNotExist
	}
	f, err := os.OpenFile(file, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, 64<<20))
}

// View finds paths as the running system of a deployment would, with its state mounted.
type View struct {
	data   Dir
	id     int
	root   string
	shared []deployment.Persistent
}

// View takes the deployment's tree at root.
func (d Dir) View(info deployment.Info, root string) (View, error) {
	shared, err := info.Persistent(root)
	return View{d, info.ID, root, shared}, err
}

// stateName gives the name that a path has on the partition, or "" if it is the image's.
// The two differ where an image has a shared directory behind a link. No link leads to at.
func (v View) stateName(at string) (name string) {
	if fileindex.Under(at, "/etc") {
		return at
	}
	var deepest string
	for _, p := range v.shared {
		if fileindex.Under(at, p.At) && len(p.At) > len(deepest) {
			name, deepest = p.Name+strings.TrimPrefix(at, p.At), p.At
		}
	}
	return name
}

// in calls do with the file that the system has at a path, to which no link leads.
func (v View) in(at string, do func(file string) error) error {
	if name := v.stateName(at); name != "" {
		return v.data.inState(v.id, name, do)
	}
	return do(v.root + at) // not cleaned, since the root itself may be a link
}

// resolve follows the links in a path. It gives where they lead, which need not exist, and the links themselves.
func (v View) resolve(name string) (at string, links []string, err error) {
	const maxLinks = 40 // the kernel's
	at = "/"
	for parts := strings.Split(name, "/"); len(parts) > 0; {
		at, parts = path.Join(at, parts[0]), parts[1:]
		var target string
		err := v.in(at, func(file string) (err error) {
			target, err = os.Readlink(file)
			return err
		})
		switch {
		case errors.Is(err, unix.ENAMETOOLONG), len(links) > maxLinks:
			return "", nil, fs.ErrNotExist
		case onlyIO(err) != nil:
			return "", nil, err
		case err != nil:
			continue
		}
		links, parts = append(links, at), slices.Concat(strings.Split(target, "/"), parts)
		if at = path.Dir(at); path.IsAbs(target) {
			at = "/"
		}
	}
	return at, links, nil
}

// ReadFile reads a file by the name that the running system would use.
func (v View) ReadFile(name string) (content []byte, err error) {
	at, _, err := v.resolve(name)
	if err != nil {
		return nil, err
	}
	err = v.in(at, func(file string) (err error) {
		content, err = readRegular(file)
		return err
	})
	return content, err
}
