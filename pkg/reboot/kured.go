package reboot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Other programs ask for reboots through the same file. The content shows whether we wrote it.
const sentinelContent = "osupgrade needs a reboot\n"

// Kured leaves the lock, the drain and the reboot to kured.
type Kured struct {
	// Sentinel is the file that kured watches. It must not outlive the boot.
	Sentinel string
}

// Acquire does nothing: kured takes its own lock after Reboot.
func (Kured) Acquire(context.Context, Target) error { return nil }

// Report does nothing.
func (Kured) Report(context.Context, Status) error { return nil }

// Reboot writes the sentinel, and returns a *Wait for kured.
func (k Kured) Reboot(context.Context) error {
	if _, err := os.Lstat(k.Sentinel); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(k.Sentinel), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(k.Sentinel, []byte(sentinelContent), 0o644); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	return Waitf(ReasonOperator, "kured to see %s and reboot this node", k.Sentinel)
}

// Release removes the sentinel, if Reboot wrote it.
func (k Kured) Release(context.Context, Target, Outcome) error {
	content, err := os.ReadFile(k.Sentinel)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || string(content) != sentinelContent {
		return err
	}
	return os.Remove(k.Sentinel)
}
