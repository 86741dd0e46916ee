package node

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Repairs lists what to do beyond rebuilding the boot partition's files.
type Repairs struct {
	// Boot, unless zero, is the deployment to boot next.
	Boot int
	// Bootloader writes GRUB anew.
	Bootloader bool
	// CheckData lets e2fsck mend the data partition, and FormatData empties it.
	CheckData, FormatData bool
}

// Repair rebuilds grub.cfg, grubenv and the records from what is on the disk.
func (n *Node) Repair(ctx context.Context, repairs Repairs) (_ Result, err error) {
	r := &repair{hold: &hold{node: n, access: steer}, Repairs: repairs}
	defer func() { err = errors.Join(err, r.close()) }()
	// The filesystems are checked before anything mounts them.
	for _, step := range []func(context.Context) error{
		r.openDisk, r.checkBoot, r.checkData, r.rebuild, r.chooseBoot, r.refreshLoader,
	} {
		if err := step(ctx); err != nil {
			return Result{}, err
		}
	}
	r.provide()
	next := describe(r.Next()) + " boots next"
	if len(r.actions) == 0 {
		return result(Unchanged, "nothing-to-repair", r.Next(), "there is nothing to repair: "+next), nil
	}
	answer := result(Repaired, "repaired", r.Next(), "repaired: "+next)
	answer.Actions = r.actions
	return answer, nil
}

type repair struct {
	*hold
	Repairs
	actions []string
}

func (r *repair) did(format string, args ...any) {
	r.actions = append(r.actions, fmt.Sprintf(format, args...))
}

func (r *repair) checkBoot(ctx context.Context) error {
	if err := r.disk.Installed(); err != nil || r.online() && live.Mounted(live.Boot) {
		return err
	}
	err := r.disk.Check(ctx, partition.Boot, true)
	mount, mountErr := r.disk.Mount(partition.Boot, true)
	if mountErr == nil {
		return mount.Close()
	}
	// Only e2fsck's own verdict is a reason to start afresh.
	if _, ran := errors.AsType[*exec.ExitError](err); !ran {
		return errors.Join(err, mountErr)
	}
	r.did("made the boot partition's filesystem anew")
	return r.disk.Format(ctx, partition.Boot)
}

func (r *repair) checkData(ctx context.Context) error {
	switch {
	case !r.CheckData && !r.FormatData:
		return nil
	case r.online() && live.Mounted(live.Data):
		return fault.Failed.Errorf("disk-in-use", "the data partition is mounted: a reboot checks it, or use --disk from a rescue system")
	case r.FormatData:
		r.did("made the data partition's filesystem anew; it is used from the next boot")
		return r.disk.Format(ctx, partition.Data)
	}
	if err := r.disk.Check(ctx, partition.Data, true); err != nil {
		return fault.Failed.Errorf("data-unusable", "%w\ncopy off what can be saved; osupgrade repair --format-data --yes then starts with empty state", err)
	}
	r.did("checked the data partition; it is used from the next boot")
	return nil
}

func (r *repair) rebuild(context.Context) error {
	if err := r.open(); err != nil {
		return err
	}
	for _, fault := range r.faults {
		r.did("mended: %v", fault)
	}
	// Opening has tried this already, but made light of a failure.
	if err := errors.Join(r.save(), r.grub.Restore()); err != nil {
		return err
	}
	if d := r.Current(); !r.online() && r.mountData() == nil && !r.data.Has(d.Info.ID) {
		r.did("made /etc for %s from its image and the rescue copy", describe(d))
		return r.ensureEtc(d)
	}
	return nil
}

// chooseBoot makes a good deployment the default, and gives any other a trial.
func (r *repair) chooseBoot(context.Context) error {
	if r.Boot == 0 {
		return nil
	}
	d := r.Find(r.Boot)
	if d == nil {
		return noSuchDeployment(r.Boot)
	}
	if err := r.bootable(d); err != nil {
		return err
	}
	if current := r.Current(); current != d && r.Phase(current) == state.Trial {
		r.Fail(current, state.Failure{Reason: state.RolledBack, Message: "another deployment was chosen by hand"})
	}
	r.Disarm()
	r.Unblock(d.Info)
	switch {
	case slices.Contains(r.Order.Good, d.Info.ID):
		r.Prefer(d.Info.ID)
	case d.Info.ID == r.Booted:
		r.Confirm(d, "chosen by hand while running")
	default:
		r.Arm(d, state.Arming{})
	}
	r.Pause("rollback")
	r.Log(d.Info, state.Event{Event: "repaired", Message: "chosen by hand to boot next"})
	r.did("chose %s", describe(d))
	return r.save()
}
