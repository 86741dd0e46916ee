package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/persist"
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
	// UseEtc names an /etc that was set aside, to become the current deployment's.
	UseEtc string
}

// Repair rebuilds grub.cfg, grubenv and the records from what is on the disk.
func (n *Node) Repair(ctx context.Context, repairs Repairs) (_ Result, err error) {
	r := &repair{hold: &hold{node: n, access: steer}, Repairs: repairs}
	defer func() { err = errors.Join(err, r.close()) }()
	for _, step := range []func(context.Context) error{
		r.openDisk, r.checkBoot, r.rebuild, r.checkData, r.chooseBoot, r.mendEtc, r.refreshLoader,
	} {
		if err := step(ctx); err != nil {
			return Result{}, err
		}
	}
	r.provide()
	if r.unscanned != nil {
		return Result{}, r.unscanned
	}
	if err := damaged(r.Next()); err != nil {
		return Result{}, fmt.Errorf("%w, and repair cannot mend that: run osupgrade upgrade --reinstall", err)
	}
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
	// On a disk that fails, e2fsck would take what it cannot read for damage.
	if err := r.disk.Probe(partition.Boot); err != nil {
		return ioError("the boot partition", err)
	}
	err := r.disk.Check(ctx, partition.Boot, true)
	mount, mountErr := r.disk.Mount(partition.Boot, true)
	if mountErr == nil {
		return mount.Close()
	}
	if fault.IsIO(mountErr) {
		return ioError("the boot partition", mountErr)
	}
	// Only e2fsck's own verdict is a reason to start afresh.
	if _, ran := errors.AsType[*exec.ExitError](err); !ran {
		return errors.Join(err, mountErr)
	}
	r.did("made the boot partition's filesystem anew")
	return r.disk.Format(ctx, partition.Boot)
}

func (r *repair) rebuild(ctx context.Context) error {
	if err := r.open(ctx); err != nil {
		return err
	}
	for _, fault := range r.faults {
		r.did("mended: %v", fault)
	}
	// While its /etc can still be told from the others'.
	r.provide()
	if first := r.InUse(); r.DemoteDamaged() {
		r.did("made %s the default, since %v", describe(r.Default()), damaged(first))
	}
	// Opening has tried this already, but made light of a failure.
	return errors.Join(r.save(), r.grub.Restore())
}

func (r *repair) checkData(ctx context.Context) error {
	if !r.CheckData && !r.FormatData {
		return nil
	}
	if r.online() && live.Mounted(live.Data) {
		return fault.Failed.Errorf("disk-in-use", "the data partition is mounted: a reboot checks it, or use --disk from a rescue system")
	}
	if r.data != "" {
		if err := r.unmountData(); err != nil {
			return err
		}
		r.data = ""
	}
	if r.FormatData {
		r.did("made the data partition's filesystem anew; it is used from the next boot")
		return r.disk.Format(ctx, partition.Data)
	}
	if err := r.disk.Check(ctx, partition.Data, true); err != nil {
		return fault.Failed.Errorf("data-unusable", "%w\ncopy off what can be saved; osupgrade repair --format-data --yes then starts with empty state", err)
	}
	r.did("checked the data partition; it is used from the next boot")
	return r.lockTrustIfOrphaned()
}

// lockTrustIfOrphaned covers trust settings that e2fsck has moved to lost+found.
func (r *repair) lockTrustIfOrphaned() error {
	if err := r.mountData(); err != nil {
		return err
	}
	d := r.InUse()
	orphans, err := os.ReadDir(filepath.Join(string(r.data), "lost+found"))
	if err != nil || len(orphans) == 0 || len(d.Info.Signers) == 0 || !r.data.Has(d.Info.ID) {
		return err
	}
	c, err := config.Load(config.Source{Etc: r.data.Etc(d.Info.ID)})
	if err != nil || len(c.Trust.Keys)+len(c.Trust.Keyless)+len(c.Trust.Policy) > 0 {
		return nil // either way, it takes no unsigned image
	}
	r.did("no image is accepted until you restore the trust settings, which may be in lost+found, and delete /etc/%s", persist.TrustLockFile)
	return persist.LockTrust(r.data.Etc(d.Info.ID))
}

// mendEtc gives the current deployment an /etc, or the one that was asked for.
func (r *repair) mendEtc(context.Context) error {
	d := r.InUse()
	if err := r.mountData(); err != nil {
		if r.UseEtc == "" {
			return nil // doctor says what data needs
		}
		return err
	}
	if err := r.sweepData(); err != nil && r.UseEtc != "" {
		return err
	} else if err != nil {
		logrus.Warnf("the data partition is not tidied: %v", err)
	}
	if r.UseEtc != "" {
		root, err := r.store.Root(d.Place)
		if err != nil {
			return err
		}
		conflicts, err := r.data.Use(r.UseEtc, d.Info.ID, filepath.Join(root, "etc"))
		if err != nil {
			return err
		}
		d.NoteConflicts(conflicts)
		r.did("gave %s the /etc that was set aside as %s, from its next boot on, and set its own aside", describe(d), r.UseEtc)
		return r.saveRecords()
	}
	if r.data.Has(d.Info.ID) {
		return nil
	}
	r.did("made /etc for %s from its image and the rescue copy", describe(d))
	return r.ensureEtc(d, d.Info.Parent)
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
	if err := damaged(d); err != nil {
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
