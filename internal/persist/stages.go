package persist

import (
	"os"
	"path/filepath"
)

func (d Dir) stagesFile() string { return filepath.Join(string(d), "stages-failed") }

// StagesFailed reports whether a configuration stage of the image's family failed at the last boot.
func (d Dir) StagesFailed() bool {
	_, err := os.Lstat(d.stagesFile())
	return err == nil
}

// NoteStages records how they went at this one.
func (d Dir) NoteStages(failed bool) error {
	if failed {
		return os.WriteFile(d.stagesFile(), nil, 0o644)
	}
	return os.RemoveAll(d.stagesFile())
}
