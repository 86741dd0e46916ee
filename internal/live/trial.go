package live

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// The confirm unit has this as its condition.
	trialFile    = Dir + "/trial"
	watchdogFile = "/run/systemd/system.conf.d/10-osupgrade-trial.conf"
)

// BeginTrial lets the confirm unit run, and has systemd use a hardware
// watchdog if there is one, which alone ends a hang in the kernel.
func BeginTrial() error {
	return errors.Join(
		os.WriteFile(trialFile, nil, 0o644),
		os.MkdirAll(filepath.Dir(watchdogFile), 0o755),
		os.WriteFile(watchdogFile, []byte("[Manager]\nRuntimeWatchdogSec=60\n"), 0o644),
	)
}

// EndTrial undoes BeginTrial. It reports whether systemd has to reload, to let
// go of the watchdog.
func EndTrial() (reload bool, err error) {
	err = errors.Join(os.Remove(trialFile), os.Remove(watchdogFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	_, noWatchdog := os.Stat("/sys/class/watchdog/watchdog0")
	return noWatchdog == nil, err
}
