// Package live defines osupgrade's files under /run on a booted node. They last until the next boot.
package live

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// The paths.
const (
	Dir  = "/run/osupgrade"
	Boot = Dir + "/boot"
	Data = Dir + "/data"
	Lock = Dir + "/lock"
	// HooksLock is held while pending hooks run.
	HooksLock = Dir + "/hooks.lock"
	// Overlay has what is written to /usr while that is writable.
	Overlay = Dir + "/overlay"
	// On an adopted machine, the old system's filesystems are mounted below Machine. Only root may enter it, because
	// the old setuid programs are still there.
	Machine     = Dir + "/machine"
	MachineRoot = Machine + "/root"

	factsFile = Dir + "/boot.json"
	waitDir   = Dir + "/waiting"
)

// Facts is what early boot found.
type Facts struct {
	Format int `json:"format"`
	// Degraded says why the node's state is in memory and not on the data partition.
	Degraded string `json:"degraded,omitempty"`
	// Unmerged says why the shared directories still hold the files of another image.
	Unmerged string `json:"unmerged,omitempty"`
	// Stages says which of the family's configuration stages failed.
	Stages string `json:"stages,omitempty"`
	// Guard is the process that ends a trial at its deadline.
	Guard int `json:"guard,omitzero"`
	// Deadline is the uptime, in seconds, by which a trial must be healthy.
	Deadline int `json:"deadline,omitzero"`
}

// Left is the time to the deadline. It uses the uptime, so setting the clock does not affect it.
func (f Facts) Left() time.Duration { return time.Duration(f.Deadline)*time.Second - Uptime() }

// ReadFacts gives the zero value if early boot has not written any.
func ReadFacts() Facts {
	facts, _ := record.Load[Facts](factsFile)
	return facts
}

// Save publishes the facts, on the system at root.
func (f Facts) Save(root string) error {
	f.Format = record.Format
	return record.Save(filepath.Join(root, factsFile), f)
}

// Uptime is the time since the kernel started.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}

// BootID returns the kernel's unique id for this boot.
func BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// Mounted reports whether dir is a mount point of a real disk.
func Mounted(dir string) bool {
	var st unix.Stat_t
	var fs unix.Statfs_t
	// btrfs hides its device behind an anonymous number.
	return unix.Stat(dir, &st) == nil && unix.Major(st.Dev) != 0 || unix.Statfs(dir, &fs) == nil && fs.Type == unix.BTRFS_SUPER_MAGIC
}

// Adopted reports whether the running deployment lives on the filesystem of an adopted machine.
func Adopted() bool {
	_, err := os.Lstat(Machine)
	return err == nil
}

// Wait is something that holds an upgrade up.
type Wait struct {
	Format int `json:"format"`
	// Reason is a short word from a fixed set, and For completes "waiting for ...".
	Reason string    `json:"reason"`
	For    string    `json:"for"`
	Since  time.Time `json:"since"`
}

// SetWait publishes what a program, such as "agent", waits for. The start time is kept while the reason stays the
// same.
func SetWait(who, reason, what string) error {
	path := filepath.Join(waitDir, who+".json")
	wait := Wait{Format: record.Format, Reason: reason, For: what, Since: time.Now().UTC().Truncate(time.Second)}
	if old, err := record.Load[Wait](path); err == nil && old.Reason == reason {
		wait.Since = old.Since
	}
	if err := os.MkdirAll(waitDir, 0o755); err != nil {
		return err
	}
	return record.Save(path, wait)
}

// ClearWait removes a program's wait.
func ClearWait(who string) error {
	if err := os.Remove(filepath.Join(waitDir, who+".json")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Waits lists all that is being waited for.
func Waits() []Wait {
	paths, _ := filepath.Glob(waitDir + "/*.json")
	var waits []Wait
	for _, path := range paths {
		if wait, err := record.Load[Wait](path); err == nil {
			waits = append(waits, wait)
		}
	}
	return waits
}
