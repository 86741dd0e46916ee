package job

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"
)

// poll repeats try until that no longer returns something to wait for. It logs each new wait.
func poll(ctx context.Context, interval time.Duration, try func() (waiting string, err error)) error {
	for logged := ""; ; {
		waiting, err := try()
		if err != nil || waiting == "" {
			return err
		}
		if waiting != logged {
			logrus.Info(waiting)
			logged = waiting
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
