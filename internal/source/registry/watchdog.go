package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sirupsen/logrus"
)

const (
	// minProgress is what a response must deliver in each period of patience. Less
	// is a trickle that would never finish.
	minProgress = 16 << 10
	// These are the waits for an answer, in multiples of the patience. A pull-through cache may fetch all of a
	// blob before it sends any, and may start again if we hang up.
	answerWait = 3
	cacheWait  = 15
)

var (
	errStalled  = errors.New("the connection stalled")
	errNoAnswer = errors.New("no answer")
)

// watchdog cancels a request whose peer takes too long.
type watchdog struct {
	host                string
	cancel              context.CancelCauseFunc
	patience, firstByte time.Duration
	timers              []*time.Timer
}

func (w *watchdog) expectProgress(within time.Duration) {
	w.stop()
	w.timers = append(w.timers, time.AfterFunc(within, func() { w.cancel(errStalled) }))
}

func (w *watchdog) expectAnswer() {
	w.stop()
	w.timers = append(w.timers,
		time.AfterFunc(w.patience, func() { logrus.Infof("%s is slow to answer: waiting up to %s", w.host, w.firstByte) }),
		time.AfterFunc(w.firstByte, func() { w.cancel(fmt.Errorf("%w in %s", errNoAnswer, w.firstByte)) }))
}

func (w *watchdog) stop() {
	for _, t := range w.timers {
		t.Stop()
	}
	w.timers = w.timers[:0]
}

// watchedBody counts only the time spent in Read, so that a slow disk or a rate
// limit never looks like a slow peer.
type watchedBody struct {
	body     io.ReadCloser
	watchdog *watchdog
	started  bool
	waited   time.Duration
	got      int
}

func (b *watchedBody) Read(p []byte) (int, error) {
	defer b.watchdog.stop()
	// A chunked body fills p before it returns, however long that takes, so read into a shorter slice.
	if !b.started {
		b.watchdog.expectAnswer()
		n, err := b.body.Read(p[:min(len(p), 1)])
		b.started = n > 0
		return n, err
	}
	start := time.Now()
	b.watchdog.expectProgress(b.watchdog.patience - b.waited)
	n, err := b.body.Read(p[:min(len(p), 8*minProgress)])
	b.waited += time.Since(start)
	if b.got += n; b.got >= minProgress {
		b.waited, b.got = 0, 0
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.watchdog.cancel(nil)
	return b.body.Close()
}
