package reset

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
)

// View resolves paths as the running system would: in a deployment's tree, with /etc and the shared directories mounted.
type View struct {
	node   persist.NodeFiles
	root   string
	shared []deployment.Persistent
}

// ViewOf returns the view of the deployment whose tree is at root.
func ViewOf(data persist.Dir, info deployment.Info, root string) (View, error) {
	shared, err := info.Persistent(root)
	return View{persist.NodeFiles{Data: data, Deployment: info.ID}, root, shared}, err
}

// storedName returns the name that a path has on the data partition, or "" if the path belongs to the image.
// The two differ if, for example, /home is a link to /var/home. The path must contain no links.
func (v View) storedName(at string) (name string) {
	if subpath.Within(at, "/etc") {
		return at
	}
	var deepest string
	for _, p := range v.shared {
		if subpath.Within(at, p.At) && len(p.At) > len(deepest) {
			name, deepest = p.Name+strings.TrimPrefix(at, p.At), p.At
		}
	}
	return name
}

// with calls do with the file that the system has at a path. The path must contain no links.
func (v View) with(at string, do func(file string) error) error {
	if name := v.storedName(at); name != "" {
		return v.node.With(name, do)
	}
	return do(v.root + at) // not cleaned, since the root itself may be a link
}

// resolve follows the links in a path. It returns the final path, which need not exist, and the links on the way.
func (v View) resolve(name string) (at string, links []string, err error) {
	const maxLinks = 40 // as in the kernel
	at = "/"
	for parts := strings.Split(name, "/"); len(parts) > 0; {
		at, parts = path.Join(at, parts[0]), parts[1:]
		var target string
		err := v.with(at, func(file string) (err error) {
			target, err = os.Readlink(file)
			return err
		})
		switch {
		case errors.Is(err, unix.ENAMETOOLONG), len(links) > maxLinks:
			return "", nil, fs.ErrNotExist
		case fault.IsIO(err):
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
	err = v.with(at, func(file string) (err error) {
		content, err = files.ReadRegular(file)
		return err
	})
	return content, err
}
