package deployment

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// Check refuses a tree that Finish would refuse. The tree must implement fs.ReadLinkFS.
func (i Info) Check(tree fs.FS) error {
	_, err := i.missingDirs(tree)
	return err
}

type directory struct {
	path string
	mode fs.FileMode
}

// missingDirs lists the directories that a deployment needs and the tree lacks,
// parents first. Their paths have no links in them.
func (i Info) missingDirs(tree fs.FS) (missing []directory, err error) {
	needed, err := i.neededDirs(tree)
	if err != nil {
		return nil, err
	}
	var need func(directory) error
	need = func(d directory) error {
		if d.path == "/" || slices.ContainsFunc(missing, func(m directory) bool { return m.path == d.path }) {
			return nil
		}
		if err := need(directory{path.Dir(d.path), 0o755}); err != nil {
			return err
		}
		info, err := fs.Lstat(tree, d.path[1:])
		if errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, d)
			return nil
		}
		if err == nil && !info.IsDir() {
			return fault.Refused.Errorf(reason.NotBootable, "%s in the image must be a directory, to be mounted on or written to: make it one", d.path)
		}
		return err
	}
	for _, d := range needed {
		if err := need(d); err != nil {
			return nil, err
		}
	}
	return missing, nil
}

func (i Info) neededDirs(tree fs.FS) ([]directory, error) {
	needed := []directory{{"/etc", 0o755}, {"/proc", 0o755}, {"/sys", 0o755}, {"/dev", 0o755}, {"/run", 0o755}}
	persistent, err := i.PersistentIn(tree)
	if err != nil {
		return nil, err
	}
	// What persist names is made even inside one of the usual paths.
	named, err := Info{Init: i.Init, Persist: i.Persist}.PersistentIn(tree)
	if err != nil {
		return nil, err
	}
	for _, p := range append(persistent, named...) {
		mode := fs.FileMode(0o755)
		if p.Name == "/root" {
			mode = 0o700
		}
		needed = append(needed, directory{p.At, mode})
	}
	for _, name := range []string{"/tmp", path.Dir(commandPath)} {
		at, err := resolveIn(tree, name)
		if err != nil {
			return nil, err
		}
		needed = append(needed, directory{at, 0o755})
	}
	return needed, nil
}

// resolveIn is Resolve for an image's tree, which need not be on a disk.
func resolveIn(tree fs.FS, name string) (string, error) {
	at, err := securejoin.SecureJoinVFS("/", name, linkReader{tree})
	if errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.ENAMETOOLONG) || errors.Is(err, fs.ErrInvalid) {
		return "", fault.Refused.Errorf(reason.NotBootable, "%s in the image is a link that cannot be followed: make it a directory", name)
	}
	return at, err
}

// linkReader is a tree as securejoin wants it.
type linkReader struct{ tree fs.FS }

func (r linkReader) Lstat(name string) (fs.FileInfo, error) {
	return fs.Lstat(r.tree, fileindex.Clean(name))
}

func (r linkReader) Readlink(name string) (string, error) {
	return fs.ReadLink(r.tree, fileindex.Clean(name))
}
