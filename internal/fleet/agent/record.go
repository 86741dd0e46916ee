package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// file is agent.json.
type file struct {
	Format int   `json:"format"`
	Turn   *turn `json:"turn,omitempty"`
	// Requested is a reboot that a person asked for. It waits here until Turn has ended.
	Requested *turn          `json:"requested,omitempty"`
	Seen      *sighting      `json:"seen,omitempty"`
	Rest      record.Unknown `json:",embed"`
}

// sighting is when the node first saw its tag point at a digest.
type sighting struct {
	Image    string         `json:"image"`
	Resolved string         `json:"resolved"`
	Since    time.Time      `json:"since"`
	Rest     record.Unknown `json:",embed"`
}

// phase is saved before the agent acts on it. After a kill it therefore names the furthest step that may have
// happened.
type phase string

const (
	queued    phase = "queued"    // the coordinator knows of nothing
	asking    phase = "asking"    // it may have given the turn
	draining  phase = "draining"  // it has
	arming    phase = "arming"    // the node is drained, and may be armed
	rebooting phase = "rebooting" // logind has agreed: there is no way back
	releasing phase = "releasing"
)

// turn is one coordinated reboot.
type turn struct {
	Phase phase `json:"phase"`
	// Deployment is 0 for a plain reboot, with no trial.
	Deployment   int       `json:"deployment,omitzero"`
	Version      string    `json:"version,omitempty"`
	Digest       string    `json:"digest,omitempty"`
	ConfigDigest string    `json:"configDigest,omitempty"`
	Began        time.Time `json:"began"`
	// BootID identifies the boot from which the node reboots.
	BootID string `json:"bootId"`
	// Tracked is the digest that the tracked tag pointed at. It is empty if a person asked for the reboot.
	Tracked string `json:"tracked,omitempty"`
	// ConfigFile is the --config that the person gave.
	ConfigFile string `json:"configFile,omitempty"`
	// Coordinator is the one that was asked, and so must be released.
	Coordinator config.Coordinator `json:"coordinator,omitempty"`
	Granted     time.Time          `json:"granted,omitzero"`
	// Armed is set if the agent armed the deployment, and so may disarm it.
	Armed bool `json:"armed,omitzero"`
	// Working records what worked before the drain. Failing names a health check that already failed at arming.
	Working state.Arming   `json:"working,omitzero"`
	Failing string         `json:"failing,omitempty"`
	Outcome reboot.Outcome `json:"outcome,omitempty"`
	// Again puts the turn back in the queue once it is released.
	Again   bool           `json:"again,omitzero"`
	Setback *setback       `json:"setback,omitempty"`
	Rest    record.Unknown `json:",embed"`
}

// setback records a turn that was released without a reboot, and when to try again.
type setback struct {
	Count int       `json:"count"`
	Until time.Time `json:"until"`
	Why   string    `json:"why"`
	// A stored record may lack the Reason, which then is the drain.
	Reason reboot.Reason  `json:"reason,omitempty"`
	Rest   record.Unknown `json:",embed"`
}

func (s *step) newTurn(d *api.Deployment) *turn {
	t := &turn{Phase: queued, Began: s.Clock().UTC(), BootID: s.BootID}
	if d != nil {
		t.Deployment, t.Version, t.Digest, t.ConfigDigest = d.ID, d.Version, d.Digest, d.ConfigDigest
	}
	return t
}

// keepsOthersWaiting reports whether this turn holds a lock that other nodes wait for.
func (t *turn) keepsOthersWaiting() bool {
	return t.Coordinator != config.CoordinatorNone && t.Coordinator != config.CoordinatorKured
}

func (t *turn) target() reboot.Target {
	return reboot.Target{Version: t.Version, Digest: t.Digest, ConfigDigest: t.ConfigDigest, Found: t.Began}
}

func (s *step) path() string { return filepath.Join(s.Records, "agent.json") }

func (s *step) load() (err error) {
	s.file, err = record.Load[file](s.path())
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !errors.Is(err, record.ErrDamaged) {
		return err
	}
	// The node may hold a turn. Rebuild the record from the newest deployment, so that the turn is released properly.
	logrus.Warnf("rebuilding the agent's damaged record: %v", err)
	s.Turn = s.newTurn(&s.status.Deployments[0])
	s.Turn.Phase, s.Turn.Coordinator = asking, s.config.Reboot.Coordinator
	if s.pending() != nil {
		return s.end(reboot.Cancelled)
	}
	return s.save()
}

func (s *step) save() error {
	s.Format = record.Format
	if err := record.SavePrivate(s.path(), s.file); err != nil {
		return fmt.Errorf("recording the agent's progress: %w", err)
	}
	return nil
}

func (s *step) enter(p phase) error {
	s.Turn.Phase = p
	return s.save()
}
