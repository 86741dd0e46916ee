package registry

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/fault"
)

const (
	// firstTries is for a registry that has not answered yet. Once a pull is
	// under way there is more to lose, and an outage gets laterTries.
	firstTries = 5
	laterTries = 9
	// maxTold bounds the waits that a server may ask for, in all.
	maxTold = 2 * time.Minute
)

// backoff bounds a run of failures with no progress between them.
type backoff struct {
	patience time.Duration
	tries    int
	failures int
	told     time.Duration
}

func (b *backoff) reset() { b.failures, b.told = 0, 0 }

// wait returns nil when it is time for another attempt, and else the error to
// give up with.
func (b *backoff) wait(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if isFinal(err) {
		return err
	}
	var told time.Duration
	reason := "registry-unavailable"
	if s, ok := errors.AsType[*statusError](err); ok {
		if told = s.retryAfter; s.code == http.StatusTooManyRequests {
			reason = "rate-limited"
		}
	}
	if b.told += told; b.told > maxTold {
		return fault.Later.Errorf(reason, "%w, and it asks for a wait of %s: try again then", err, told)
	}
	if b.failures++; b.failures >= b.tries {
		return fault.Later.Errorf(reason, "%w; gave up after %d attempts: try again later", err, b.failures)
	}
	// From an eightieth of the patience, a quarter of a second by default.
	step := min(b.patience/160<<b.failures, b.patience)
	delay := told + step/2 + rand.N(step/2+1)
	logrus.Warnf("%v; trying again in %s", err, delay.Round(time.Millisecond))
	return sleep(ctx, delay)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
