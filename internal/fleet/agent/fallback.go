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
	// Interval is the time between looks at kured.
	Interval time.Duration
}

// Run reboots at once, since the node is still drained and still has its turn. Only kured ends
// a turn before the verdict, about a minute after its pod starts. Then Run asks kured for
// another, and returns when the shutdown ends ctx.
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
