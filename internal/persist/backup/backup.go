// Package backup keeps a copy of what a repair is about to overwrite.
package backup

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/scratch"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/room"
)

// savedDir is below /var, so that the owner can reach it and a reset deletes it.
const savedDir = "/var/lib/osupgrade-saved"

// Dir holds the copies. Only root can read it, and nothing in it expires.
type Dir struct {
	// dir is the path that this process uses, and shown the one that messages give.
	dir, shown string
}

// Open uses the data partition. If that is not mounted ("") or is full, it uses the temporary directory of
// this host, since a node must be repairable without its data.
func Open(data persist.Dir) (Dir, error) {
	if data != "" && room.Check(data) == nil {
		s := Dir{dir: data.State(savedDir), shown: "the node's " + savedDir}
		if os.MkdirAll(filepath.Dir(s.dir), 0o755) == nil && os.MkdirAll(s.dir, 0o700) == nil {
			return s, nil
		}
	}
	dir, err := os.MkdirTemp(scratch.Dir(), "saved-by-osupgrade-")
	return Dir{dir: dir, shown: "this host's " + dir}, err
}

// Keep stores content durably, in a gzip file that is named after the date and name. It returns where, for a message.
func (s Dir) Keep(name string, content io.Reader) (where string, err error) {
	name = strings.NewReplacer("/", "_", "*", "_").Replace(name)
	f, err := os.CreateTemp(s.dir, fmt.Sprintf("%s-*-%.100s.gz", time.Now().UTC().Format(time.DateOnly), name))
	if err != nil {
		return "", err
	}
	z, _ := gzip.NewWriterLevel(f, gzip.BestSpeed) // the level is valid
	_, err = io.Copy(z, content)
	if err = errors.Join(err, z.Close(), f.Close(), record.SyncFS(s.dir)); err != nil {
		return "", fmt.Errorf("save a copy of %s: %w", name, errors.Join(err, os.Remove(f.Name())))
	}
	return s.shown + "/" + filepath.Base(f.Name()), nil
}

// BootFiles returns the directory for the boot partition's files. It may hold those that an interrupted repair has left.
func (s Dir) BootFiles() persist.BootFiles {
	return persist.BootFiles(filepath.Join(s.dir, "boot-files"))
}
