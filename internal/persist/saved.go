package persist

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/scratch"
)

// savedDir is below /var, so that the owner can reach it and a reset deletes it.
const savedDir = "/var/lib/osupgrade-saved"

// Saved keeps a copy of what a repair is about to overwrite. Only root can read it, and nothing in it expires.
type Saved struct {
	// dir is the path for this process, and shown the one for a person.
	dir, shown string
}

// OpenSaved uses the data partition. If that is "" or full, it uses the temporary directory of
// this host, since a node must be repairable without its data.
func OpenSaved(data Dir) (Saved, error) {
	if data != "" && data.Room() == nil {
		s := Saved{dir: data.State(savedDir), shown: "the node's " + savedDir}
		if os.MkdirAll(filepath.Dir(s.dir), 0o755) == nil && os.MkdirAll(s.dir, 0o700) == nil {
			return s, nil
		}
	}
	dir, err := os.MkdirTemp(scratch.Dir(), "saved-by-osupgrade-")
	return Saved{dir: dir, shown: "this host's " + dir}, err
}

// Keep stores content durably, as a gzip file whose name has the time and name in it. It says where that is.
func (s Saved) Keep(name string, content io.Reader) (where string, err error) {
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

// BootFiles is a directory that holds the boot partition's files while that is formatted.
type BootFiles string

// BootFiles has those that a repair left when it was cut short, if there are any.
func (s Saved) BootFiles() BootFiles { return BootFiles(filepath.Join(s.dir, "boot-files")) }

// bootFilesLimit keeps files whose sizes are damaged from filling the new filesystem.
const bootFilesLimit = 32 << 20

// Collect copies each of our files below from that can still be read, unless it has that file
// already. An empty from adds none.
func (b BootFiles) Collect(from string) error {
	if err := os.MkdirAll(string(b), 0o755); err != nil || from == "" {
		return err
	}
	room := int64(bootFilesLimit)
	collect := func(name string, entry fs.DirEntry, unreadable error) error {
		if unreadable != nil {
			return nil
		}
		to := filepath.Join(string(b), name)
		info, unreadable := entry.Info()
		if _, err := os.Lstat(to); err == nil || unreadable != nil {
			return nil
		}
		switch {
		case info.IsDir():
			return os.Mkdir(to, info.Mode().Perm())
		case info.Mode().IsRegular() && info.Size() <= room:
			if content, unreadable := os.ReadFile(from + "/" + name); unreadable == nil {
				room -= info.Size()
				return record.WriteFile(to, content, info.Mode().Perm())
			}
		}
		return nil
	}
	for _, dir := range bootDirs {
		if err := fs.WalkDir(os.DirFS(from), dir.name, collect); err != nil {
			return fault.IO("the copy of the boot partition's files", err)
		}
	}
	return nil
}

// bootDirs are the directories of the boot partition, each with a file that only it has.
var bootDirs = []struct{ name, mark string }{{"records", "state.json"}, {"grub", "grubenv"}}

// ReclaimOrphans puts back the directories that e2fsck has moved to lost+found, and says what it did.
func (b Boot) ReclaimOrphans() (actions []string) {
	for _, dir := range bootDirs {
		found, _ := filepath.Glob(filepath.Join(string(b), "lost+found", "*", dir.mark))
		// The rename replaces no directory.
		if len(found) == 1 && os.Rename(filepath.Dir(found[0]), filepath.Join(string(b), dir.name)) == nil {
			actions = append(actions, fmt.Sprintf("took the boot partition's directory %q back from lost+found", dir.name))
		}
	}
	return actions
}

// HasRecords reports whether the history and the quarantine are among the files.
func (b BootFiles) HasRecords() bool {
	_, err := Boot(b).Load()
	return err == nil
}
