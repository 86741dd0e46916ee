package flow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Reset has the next boot return /etc and the shared directories to the image's, but for
// the paths to keep, osupgrade's settings and what was seeded. The result has the plan,
// also beside an error of the consent.
func (n *Node) Reset(ctx context.Context, keep []string, consent Consent) (api.Result, error) {
	access := machine.WriteOrder
	if consent.DryRun {
		access = machine.Read
	}
	return with(ctx, n, access, func(s *session) (api.Result, error) {
		data, err := checkResettable(s)
		if err != nil {
			return api.Result{}, err
		}
		plan, kept, err := planReset(s, data, keep)
		if err != nil {
			return api.Result{}, err
		}
		d := s.Current()
		if r, err := consent.ask(plan, "would-reset", "would reset the state of "+d.String()); r != nil {
			r.Plan = &plan
			return *r, err
		}
		working, err := n.Machine.Working(ctx)
		if err != nil {
			return api.Result{}, err
		}
		// What an earlier reset has left would pass for the outcome of this one.
		if err := inOrder(data.ClearReset, func() error { return fault.Failed.Wrap("data-full", data.Room()) }); err != nil {
			return api.Result{}, err
		}
		s.RequestReset(kept, working)
		r := result(api.Armed, "reset-armed", d, "the next boot starts afresh, and deletes the old state once it is healthy; osupgrade reset --cancel withdraws that")
		r.Plan = &plan
		return r, s.saveRecords()
	})
}

func checkResettable(s *session) (persist.Dir, error) {
	if s.adoption != nil {
		return "", fault.Usage.Errorf("adopted", "an adopted machine cannot be reset, since its homes, network and mounts came from its old system: use osupgrade restore, or install it anew")
	}
	if err := s.CanReset(); err != nil {
		return "", err
	}
	if can, err := deployment.CanReset(s.rootOf(s.Current())); err != nil {
		return "", err
	} else if !can {
		return "", fault.Failed.Errorf("old-init", "the osupgrade that starts %s is too old to reset it: upgrade to an image with a newer one, or with none", s.Current())
	}
	return s.disk.Data()
}

func planReset(s *session, data persist.Dir, named []string) (plan api.Plan, kept []string, err error) {
	d := s.Current()
	shared, err := d.Info.Persistent(s.rootOf(d))
	if err != nil {
		return plan, nil, err
	}
	settings, err := settingsFiles(s)
	if err != nil {
		return plan, nil, err
	}
	seeded, recorded, err := data.Seeded()
	if err != nil {
		return plan, nil, err
	} else if !recorded {
		plan.Warnings = append(plan.Warnings, "what install seeded is not recorded on this node, so the usual places of network settings and logins are kept: add any other with --keep")
	}
	if kept, err = data.Keepable(d.Info.ID, shared, named, slices.Concat(settings, seeded)); err != nil {
		return plan, nil, err
	}
	if plan.Deletes, plan.Keeps, err = data.Tally(d.Info.ID, kept); err != nil {
		return plan, nil, err
	}
	etc := data.EtcOf(d.Info.ID)
	changes, err := etc.Compare(etc.Image)
	for _, c := range changes {
		if !slices.ContainsFunc(kept, func(dir string) bool { return fileindex.Under(c.Path, dir) }) {
			plan.Reverts = append(plan.Reverts, c)
		}
	}
	return plan, kept, err
}

// settingsFiles lists all that says which images the node takes, and how it gets them. A reset must not turn signatures off.
func settingsFiles(s *session) ([]string, error) {
	c, etc, err := s.config()
	if err != nil {
		return nil, fmt.Errorf("%w; a reset keeps the settings, so mend them first", err)
	}
	files := slices.Concat([]string{"/etc/osupgrade", "/etc/containers", "/etc/docker/certs.d", c.Trust.Policy, c.AuthFile}, c.Trust.Keys)
	for _, id := range c.Trust.Keyless {
		files = append(files, id.TrustedRoot)
	}
	for i, file := range files {
		if rest, ok := strings.CutPrefix(file, etc+"/"); ok && etc != "" {
			files[i] = "/etc/" + rest
		}
	}
	return files, nil
}

// CancelReset withdraws a reset. If a boot has begun it, the next one goes back to the old state.
func (n *Node) CancelReset(ctx context.Context) (api.Result, error) {
	return with(ctx, n, machine.WriteOrder, func(s *session) (api.Result, error) {
		if s.Reset == nil {
			return api.Result{Outcome: api.Unchanged, Reason: "no-reset", Message: "no reset is under way"}, nil
		}
		r := api.Result{Outcome: api.Cancelled, Reason: "cancelled", Message: "the reset is cancelled"}
		if s.FailReset(state.Failure{Reason: state.RolledBack, Message: "it was cancelled by hand"}); s.Reset.Boots == 0 {
			s.EndReset(false)
			return r, s.saveRecords()
		}
		data, err := s.disk.Data()
		if err != nil {
			return api.Result{}, err
		}
		if tooLate, err := data.OldIsGivenUp(); err != nil {
			return api.Result{}, err
		} else if tooLate {
			return api.Result{}, fault.Failed.Errorf("too-late", "the old state is given up already, and the next boot ends the reset")
		}
		r.Message += ", and the next boot has the old state again"
		return r, s.saveRecords()
	})
}
