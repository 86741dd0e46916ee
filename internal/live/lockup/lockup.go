// Package lockup makes the kernel reboot on a lock-up during a trial, and restores its settings afterwards.
package lockup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/live"
)

// The settings, by their names in /proc/sys/kernel. Each is off at 0.
const (
	Soft = "softlockup_panic"
	Hard = "hardlockup_panic"
	// rebootDelay is the seconds from a panic to the reboot.
	rebootDelay = "panic"
)

// Settings has a value for each of the settings.
type Settings map[string]string

// hung_task_panic is left out: a slow NFS server trips it, and the guards end such a hang anyway.
var onTrial = Settings{Soft: "1", Hard: "1", rebootDelay: "5"}

// TrialArgs turn the settings on before any program runs.
var TrialArgs = []string{rebootDelay + "=" + onTrial[rebootDelay], Soft + "=1", "nmi_watchdog=panic"}

// System is the root directory of a running system.
type System string

// Booted is this machine.
const Booted System = "/"

const (
	// The name sorts after the files of the image and the node, so it overrides them.
	trialConf  = "run/sysctl.d/zz-osupgrade-trial.conf"
	wantedFile = live.Dir + "/lockup.json"
)

type wantedRecord struct {
	Format int      `json:"format"`
	Wanted Settings `json:"wanted"`
}

func (s System) path(name string) string { return filepath.Join(string(s), name) }

// Begin keeps sysctl.d from turning a setting off, and notes what End is to restore. It runs before systemd.
func (s System) Begin(atBoot Settings) error {
	wanted := atBoot.withSysctlFiles(s)
	var conf strings.Builder
	for name, value := range onTrial {
		// Override only a 0. A kubelet may refuse to start unless kernel.panic has the value that it expects.
		if wanted[name] == "0" {
			fmt.Fprintf(&conf, "-kernel.%s = %s\n", name, value)
		}
	}
	if err := errors.Join(record.Save(s.path(wantedFile), wantedRecord{record.Format, wanted}), os.MkdirAll(filepath.Dir(s.path(trialConf)), 0o755)); err != nil {
		return err
	}
	return os.WriteFile(s.path(trialConf), []byte(conf.String()), 0o644)
}

// End undoes Begin and TrialArgs. It leaves a setting that a program has changed since.
func (s System) End() error {
	r, err := record.Load[wantedRecord](s.path(wantedFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	err = os.RemoveAll(s.path(trialConf))
	for name, wanted := range r.Wanted {
		// A kernel without a detector has no such file.
		file := s.path("proc/sys/kernel/" + name)
		if now, readErr := os.ReadFile(file); readErr == nil && strings.TrimSpace(string(now)) == onTrial[name] {
			err = errors.Join(err, os.WriteFile(file, []byte(wanted), 0o644))
		}
	}
	return errors.Join(err, os.Remove(s.path(wantedFile)))
}
