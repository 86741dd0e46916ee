package persist

import (
	"io/fs"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// NodeFiles reaches the files of one deployment's /etc and of the shared directories, by names
// such as /etc/passwd and /home/ann. It follows no symbolic link, since a user may have made it.
type NodeFiles struct {
	Data       Dir
	Deployment int
}

// With calls do with a path that leads to the named file. If a link or a file stands where
// one of its directories should be, the error is fs.ErrNotExist.
func (n NodeFiles) With(name string, do func(file string) error) error {
	top := n.Data.Path(SharedDirs)
	if subpath.Within(name, "/etc") {
		top = string(n.Data.Deployment(n.Deployment))
	}
	err := files.Below(top, name[1:], func(parent beneath.Dir, name string) error { return do(parent.Path(name)) })
	if files.IsUnreachable(err) {
		return fs.ErrNotExist
	}
	return err
}

// Lstat describes the named file.
func (n NodeFiles) Lstat(name string) (info fs.FileInfo, err error) {
	err = n.With(name, func(file string) (err error) {
		info, err = os.Lstat(file)
		return err
	})
	return info, err
}

// ReadFile reads the named file, if it is a regular one.
func (n NodeFiles) ReadFile(name string) (content []byte, err error) {
	err = n.With(name, func(file string) (err error) {
		content, err = files.ReadRegular(file)
		return err
	})
	return content, err
}
