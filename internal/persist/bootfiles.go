package persist

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
)

// BootFiles is a directory that holds the boot partition's files while the partition is formatted.
type BootFiles string

// bootFilesLimit keeps a file whose size is corrupt from filling the new filesystem.
const bootFilesLimit = 32 << 20

// Collect copies those of our files that can still be read from the boot partition at from. It skips
// files that it has already. If the partition cannot be mounted, from is "" and nothing is added.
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

// bootDirs are the directories of the boot partition, each with a file by which it can be recognised.
var bootDirs = []struct{ name, mark string }{{"records", "state.json"}, {"grub", "grubenv"}}

// ReclaimOrphans puts back the directories that e2fsck has moved to lost+found, and returns what it did.
func (b Boot) ReclaimOrphans() (actions []string) {
	for _, dir := range bootDirs {
		found, _ := filepath.Glob(filepath.Join(string(b), "lost+found", "*", dir.mark))
		// If the directory exists, the rename fails.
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
