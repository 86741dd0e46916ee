package persist

import "os"

// StagesFailed reports whether a configuration stage of the image's family failed at the last boot.
func StagesFailed(data Dir) bool {
	_, err := os.Lstat(data.Path(StagesMark))
	return err == nil
}

// NoteStages records whether one has failed at this boot.
func NoteStages(data Dir, failed bool) error {
	if failed {
		return os.WriteFile(data.Path(StagesMark), nil, 0o644)
	}
	return os.RemoveAll(data.Path(StagesMark))
}
