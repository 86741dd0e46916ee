package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
)

// checks is the Health of the running system.
type checks struct{}

func (checks) Working(ctx context.Context) (state.Arming, error) {
	return health.Working(ctx, duties()...)
}

func (checks) Check(ctx context.Context, trial *state.Deployment, wait bool) error {
	list := health.ForTrial(trial, append(duties(), adoptionDuties(trial.Armed)...)...)
	if !wait {
		return health.Wait(ctx, list, time.Now(), nil)
	}
	defer func() { _ = live.ClearWait("confirm") }() // the next boot clears it too
	var last string
	deadline := time.Now().Add(live.ReadFacts().Left())
	err := health.Wait(ctx, list, deadline, func(f *health.Failure) {
		if f.Name != last {
			logrus.Infof("waiting: %v", f)
		}
		last = f.Name
		// The clock may have been set since the boot, so the time is worked out again.
		end := time.Now().Add(time.Until(deadline)).UTC().Format(time.TimeOnly)
		what := fmt.Sprintf("the health check %s (the node reboots if it has not passed by %s UTC)", f.Name, end)
		if err := live.SetWait("confirm", "check", what); err != nil {
			logrus.Debug(err)
		}
	})
	if failure, ok := errors.AsType[*health.Failure](err); ok {
		if c, err := config.Load(config.Source{}); err == nil {
			failure.Timeout = c.Health.Timeout
		}
	}
	return err
}

func (checks) Observe(ctx context.Context, before state.Arming) *health.Failure {
	return health.Observe(ctx, before, duties()...)
}

func (checks) FailedUnits(ctx context.Context, suspects []string) []state.Unit {
	return health.Explain(ctx, suspects)
}
