package agent

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/host/cluster"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// kuredIsGone is how long kured may be down before a node stops waiting for it.
const kuredIsGone = 10 * time.Minute

// Fallback reboots a node out of a trial that has failed.
type Fallback struct {
	Cluster *cluster.Duty
	// StopGuard keeps the trial's guard from rebooting.
	StopGuard func()
	Reboot    func(context.Context) error
	// Interval is how often to poll kured.
	Interval time.Duration
}

// Run usually reboots at once, because the node is still drained and still has its turn. The exception is kured,
// which ends the turn about a minute after its pod starts, even if the trial is undecided. In that case Run asks
// kured for another reboot, and returns when the shutdown cancels ctx.
func (f Fallback) Run(ctx context.Context) error {
	c, err := f.Cluster.Config()
	if err != nil || c.Reboot.Coordinator != config.CoordinatorKured || !f.Cluster.Kured(ctx).Released {
		return f.Reboot(ctx)
	}
	wait, asked := errors.AsType[*reboot.Wait](reboot.Kured{Sentinel: c.Reboot.Kured.Sentinel}.Reboot(ctx))
	if !asked {
		return f.Reboot(ctx)
	}
	f.StopGuard()
	logrus.Warnf("the trial has failed, and kured has put the node back into service: %v", wait)
	for lastSeen := f.Cluster.Host.Uptime(); f.Cluster.Host.Uptime()-lastSeen < kuredIsGone; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(f.Interval):
		}
		if f.Cluster.Kured(ctx).Runs {
			lastSeen = f.Cluster.Host.Uptime()
		}
	}
	logrus.Warnf("kured has not worked for %s, so the node reboots without it", kuredIsGone)
	return f.Reboot(ctx)
}
