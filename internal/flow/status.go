package flow

import (
	"cmp"
	"context"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist/aside"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Status writes nothing, and works beside another run.
func (n *Node) Status(ctx context.Context) (api.Status, error) {
	return n.status(ctx, machine.ReadUnlessBusy)
}

// RecordedStatus is Status from the records alone, cheap enough to poll.
func (n *Node) RecordedStatus(ctx context.Context) (api.Status, error) {
	return n.status(ctx, machine.ReadRecords)
}

func (n *Node) status(ctx context.Context, access machine.Access) (api.Status, error) {
	return with(ctx, n, access, func(s *session) (api.Status, error) { return status(s), nil })
}

func status(s *session) api.Status {
	status := api.Status{
		Format: record.Format, Layout: layout.Of(s.Current().Place), Next: cmp.Or(s.starts, s.Next()).Info.ID,
		Quarantine: []api.Quarantine{}, Waiting: []api.Wait{}, Faults: notNil(faults(s)),
	}
	if !s.node.Offline() {
		status.Booted = &s.Booted
	}
	for _, d := range s.Deployments {
		status.Deployments = append(status.Deployments, describe(&s.State, d))
	}
	status.Deployments = append(status.Deployments, describeOldSystem(&s.State)...)
	for _, b := range s.Blocks {
		if b.Quarantine {
			status.Quarantine = append(status.Quarantine, api.Quarantine{Version: b.Info.Version, Digest: b.Info.Digest, Reason: b.Reason, Since: b.Time})
		}
	}
	if s.Paused != nil {
		status.Tracking = api.Tracking{Paused: true, Reason: s.Paused.Why, Since: s.Paused.Since}
	}
	if c, _, err := s.config(); err != nil {
		status.Faults = append(status.Faults, err.Error())
	} else {
		status.Tracking.Image = cmp.Or(c.Channel.String(), c.Image)
	}
	status.Staging = stagingOf(s.node)
	status.Reset = describeReset(&s.State)
	status.SetAside = asides(s)
	if !s.node.Offline() {
		s.node.Host.Reports.CompleteStatus(&status)
	}
	return status
}

func describeReset(s *state.State) *api.Reset {
	if s.Reset == nil {
		return nil
	}
	r := &api.Reset{State: api.StateStaged, Since: s.Reset.Since, Keep: notNil(s.Reset.Keep)}
	if s.OnFreshState() {
		r.State = api.StateTrial
	} else if s.Reset.Failure != nil {
		r.State = api.StateFailed
	}
	return r
}

// asides leaves it to doctor to say why the data partition cannot be read.
func asides(s *session) (list []api.Aside) {
	if data, err := s.openData(); err == nil {
		list, _ = aside.On(data).List(&s.State)
	}
	return list
}

// faults lists each way in which the next boot is not what it should be.
func faults(s *session) (list []string) {
	for _, fault := range s.faults {
		list = append(list, fault.Error())
	}
	for _, d := range s.Systems() {
		if err := d.Damaged(); err != nil && s.Phase(d) != state.Failed {
			list = append(list, err.Error()+": run osupgrade doctor")
		}
	}
	for _, f := range usableRemedies(s, append(s.repairer.Loader.Findings(), checkOrder(s)...)) {
		if f.Level == api.Fault {
			list = append(list, f.Message+": "+f.Remedy)
		}
	}
	return list
}

func describe(s *state.State, d *state.Deployment) api.Deployment {
	i := d.Info
	report := api.Deployment{
		ID: i.ID, State: s.Phase(d), Version: i.Version, Image: i.Image, Digest: i.Digest, Resolved: i.Resolved, ConfigDigest: i.ConfigDigest,
		Parent: i.Parent, Place: d.Place, OS: i.OS, Kernel: i.Kernel, KernelArgs: notNil(i.KernelArgs),
		ImageKernelArgs: i.ImageArgs, Family: i.Family, Variant: i.Variant,
		Signed: len(i.Signers) > 0, Signers: notNil(i.Signers), Created: i.Created,
		Summary: d.Summary, Damage: d.Damage, HeldBack: d.HeldBack, Conflicts: d.Conflicts, InUse: d.InUse,
	}
	if d.Failure != nil {
		report.Reason, report.Message, report.Check = d.Failure.Reason, d.Failure.Message, d.Failure.Check
	} else if report.State == state.Trial {
		report.TriesLeft = new(s.Order.Tries)
	}
	return report
}

// notNil makes JSON show an empty list as one, and not as null.
func notNil[T any](list []T) []T { return append([]T{}, list...) }
