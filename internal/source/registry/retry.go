package registry

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

const (
	// manifestTries is for a registry that has not answered yet. Once a pull is
	// under way there is more to lose, and an outage gets blobTries.
	manifestTries = 5
	blobTries     = 9
	// silentTries is for requests that get no answer, each of which takes minutes.
	silentTries = 3
	// While the blob store fails, the registry is asked for a new redirect once in storeTries attempts.
	storeTries = 3
	// maxRetryAfter bounds the waits that a server may ask for, in all.
	maxRetryAfter = 2 * time.Minute
)

// backoff limits a run of failures with no progress between them. A retry library would not do: it wraps one
// call, and a download's count must last across many calls to Read.
type backoff struct {
	patience   time.Duration
	tries      int
	failures   int
	silences   int
	retryAfter time.Duration
}

func (b *backoff) reset() { b.failures, b.silences, b.retryAfter = 0, 0, 0 }

// wait returns nil when it is time for another attempt, and else the error to
// give up with.
func (b *backoff) wait(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if isClassified(err) {
		return err
	}
	var retryAfter time.Duration
	code := reason.RegistryUnavailable
	if s, ok := errors.AsType[*statusError](err); ok {
		if retryAfter = s.retryAfter; s.code == http.StatusTooManyRequests {
			code = reason.RateLimited
		}
	}
	if b.retryAfter += retryAfter; b.retryAfter > maxRetryAfter {
		return fault.Later.Errorf(code, "%w, and it asks for a wait of %s: try again then", err, retryAfter)
	}
	if errors.Is(err, errNoAnswer) {
		b.silences++
	}
	if b.failures++; b.failures >= b.tries || b.silences >= silentTries {
		return fault.Later.Errorf(code, "%w; gave up after %d attempts: try again later", err, b.failures)
	}
	// The first step is an eightieth of the patience, a quarter of a second by default. It
	// doubles with each failure.
	step := min(b.patience/160<<b.failures, b.patience)
	delay := retryAfter + step/2 + rand.N(step/2+1)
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
