package flow

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// LogProgress returns a Node's Progress that writes a line to the log at most once in an interval.
func LogProgress(interval time.Duration) func(image.Progress) {
	sometimes := rate.Sometimes{Interval: interval}
	return func(p image.Progress) {
		sometimes.Do(func() { logrus.Infof("read %s of %s", text.Bytes(p.Done), text.Bytes(p.Total)) })
	}
}

// stagingReport tells status and the log how far a staging is.
type stagingReport struct {
	api.Staging
	// dir is empty if status cannot be told.
	dir   live.StagingDir
	saved time.Time
}

// beginReport starts to report on a candidate's staging, until end is called. A failure to report does not fail the upgrade.
func beginReport(ctx context.Context, n *Node, c *candidate) (report *stagingReport, end func()) {
	report = &stagingReport{Staging: api.Staging{Image: c.info.Image, Digest: c.info.Digest, Since: now()}}
	caller := c.progress
	c.progress = func(layers image.Progress) {
		if caller != nil {
			caller(layers)
		}
		report.count(layers)
	}
	stop := func() error { return nil }
	if dir, err := n.Machine.StagingDir(); err != nil {
		logrus.Debugf("status cannot show this staging: %v", err)
	} else if stopDir, err := dir.Begin(ctx); err != nil {
		warn("status cannot show this staging", err)
	} else {
		report.dir, stop = dir, stopDir
	}
	report.enter(api.StepPreparing)
	return report, func() {
		c.progress = caller
		warn("the note of this staging's progress stays until the next boot", stop())
	}
}

func (r *stagingReport) enter(step api.StagingStep) {
	r.Step, r.Done, r.Total = step, 0, 0
	logrus.Info(step.Describe())
	r.save()
}

// afterLayers has the steps that read layers, and what follows each. Layers that the node
// holds are read at once, and most of the work on their files comes after that.
var afterLayers = map[api.StagingStep]api.StagingStep{api.StepReading: api.StepChecking, api.StepWriting: api.StepPlacing}

func (r *stagingReport) count(layers image.Progress) {
	next, readsLayers := afterLayers[r.Step]
	switch first := r.Total == 0; {
	case !readsLayers:
	case layers.Done >= layers.Total:
		r.enter(next)
	case first || time.Since(r.saved) >= time.Second:
		r.Done, r.Total = layers.Done, layers.Total
		r.save()
	}
}

func (r *stagingReport) save() {
	if r.saved = time.Now(); r.dir == "" {
		return
	}
	if err := r.dir.Save(r.Staging); err != nil {
		logrus.Debugf("status cannot show this staging: %v", err)
	}
}

// stagingOf gives what any run is staging on the node now, or nil.
func stagingOf(n *Node) *api.Staging {
	dir, err := n.Machine.StagingDir()
	if err != nil {
		return nil
	}
	return dir.Load()
}
