package imagefile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/term"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/umask"
)

// IsStdout reports whether name leads to this process's standard output.
func IsStdout(name string) bool {
	named, err := os.Stat(name)
	if err != nil {
		return false
	}
	stdout, err := os.Stdout.Stat()
	return err == nil && os.SameFile(named, stdout)
}

// Output is where an archive goes.
type Output struct {
	path string
	// Stream is true of a pipe and of standard output, which can be written only once.
	Stream bool
}

// NewOutput follows links, also to a file that does not exist yet.
func NewOutput(name string) (Output, error) {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return Output{}, err
	case IsStdout(name) && !term.IsTerminal(int(os.Stdout.Fd())), info.Mode().Type() == fs.ModeNamedPipe:
		return Output{path: name, Stream: true}, nil
	case !info.Mode().IsRegular():
		return Output{}, fault.Usage.Errorf(reason.BadName, "%s is not a regular file or a pipe: give the name of the archive to write", name)
	}
	if name, err = filepath.Abs(name); err != nil {
		return Output{}, err
	}
	name, err = securejoin.SecureJoin("/", name)
	return Output{path: name}, err
}

// Write makes a file appear whole and synced, or not at all.
func (o Output) Write(write func(io.Writer) error) error {
	switch {
	case !o.Stream:
		return replace(o.path, write)
	case IsStdout(o.path):
		return write(os.Stdout) // a socket could not be opened again
	}
	pipe, err := os.OpenFile(o.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer pipe.Close()
	return write(pipe)
}

func replace(path string, write func(io.Writer) error) error {
	// The name is fixed, so that killed runs do not pile up files. Remove it first, since it may be a link,
	// which must not be written through.
	partial := path + ".partial"
	_ = os.Remove(partial)
	mode := umask.Apply(0o644)
	if old, err := os.Stat(path); err == nil {
		mode &= old.Mode()
	}
	f, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer func() { _, _ = f.Close(), os.Remove(partial) }()
	if err := write(f); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
