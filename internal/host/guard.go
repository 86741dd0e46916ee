package host

import (
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/live/lockup"
)

type guard struct{}

func (guard) TimeLeft() (time.Duration, bool) {
	facts := live.ReadFacts()
	return facts.Left(), facts.Guard != 0
}

// Stop ends the guard, and turns the watchdog off.
func (guard) Stop() {
	if err := live.StopGuard(); err != nil {
		logrus.Warnf("the trial's guard stays until its deadline: %v", err)
	}
	if err := lockup.Booted.End(); err != nil {
		logrus.Warnf("a lock-up panics the kernel until the next boot: %v", err)
	}
	reload, err := live.EndTrial()
	if reload {
		err = syscall.Kill(1, syscall.SIGHUP) // systemd's daemon-reload
	}
	if err != nil {
		logrus.Warnf("the trial's watchdog stays on until the next boot: %v", err)
	}
}
