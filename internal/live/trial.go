package live

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

const (
	// TrialFile exists until the confirmation. The confirm unit has it as its condition.
	TrialFile        = Dir + "/trial"
	watchdogFile     = "/run/systemd/system.conf.d/10-osupgrade-trial.conf"
	bootCompleteFile = Dir + "/boot-complete-started"
)

// GuardName is the name that a trial's guard runs under.
const GuardName = "osupgrade-trial-guard"

// StopGuard ends the guard, unless its process id now belongs to another process.
func StopGuard() error {
	pid := ReadFacts().Guard
	if name, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline"); string(name) != GuardName+"\x00" {
		return nil
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}

// BeginTrial enables the confirm unit. It also has systemd use a hardware watchdog if there is one, because
// nothing else can end a hang in the kernel.
func BeginTrial(root string) error {
	if err := os.WriteFile(filepath.Join(root, TrialFile), nil, 0o644); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(root, filepath.Dir(watchdogFile)), 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(root, watchdogFile), []byte("[Manager]\nRuntimeWatchdogSec=60\n"), 0o644)
}

// NoteBootCompleteStarted tells later checks not to start that target's units again.
func NoteBootCompleteStarted() error { return os.WriteFile(bootCompleteFile, nil, 0o644) }

// BootCompleteStarted reports whether that was noted in this boot.
func BootCompleteStarted() bool {
	_, err := os.Stat(bootCompleteFile)
	return err == nil
}

// EndTrial undoes BeginTrial. It reports whether systemd has to reload, to let
// go of the watchdog.
func EndTrial() (reload bool, err error) {
	err = errors.Join(os.Remove(TrialFile), os.Remove(watchdogFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	_, noWatchdog := os.Stat("/sys/class/watchdog/watchdog0")
	return noWatchdog == nil, err
}
