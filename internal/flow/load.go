package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

const stateFile = recordsDir + "/state.json"

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

// load derives the state from the disk. Any of the boot partition's files may
// be lost.
func (h *hold) load(ctx context.Context) error {
	h.Now = now()
	var recordsErr error
	h.Records, recordsErr = record.Load[state.Records](filepath.Join(h.boot, stateFile))
	if errors.Is(recordsErr, record.ErrNewer) && h.writes() {
		return fault.Failed.Wrap("newer-format", recordsErr)
	}
	h.Deployments = slices.DeleteFunc(h.Deployments, func(d *state.Deployment) bool { return d == nil })
	for _, d := range h.Deployments {
		if d.Damage != "" {
			d.Condition = state.Unreadable // until it is checked again
		}
	}
	// With neither block readable the order is empty, and Settle rebuilds it.
	h.Order, _ = h.grub.Order()
	onDisk := h.Order
	damage := h.grub.Faults()
	if recordsErr != nil {
		damage = append(damage, fmt.Errorf("the records are unreadable, so the history and the quarantine are lost: %w", recordsErr))
	}
	if i := slices.IndexFunc(damage, fault.IsIO); i >= 0 && h.writes() {
		return ioError("the boot partition", damage[i])
	}
	if h.faults == nil {
		h.faults = damage
	}
	if h.locked {
		// Only a command that removes nothing can go on by the records.
		if err := h.scan(ctx); err != nil && (h.access == rebuild || recordsErr != nil || ctx.Err() != nil) {
			return err
		} else if err != nil {
			h.unscanned = err
		}
	}
	h.Settle(h.grub.OrderLost())
	if h.Default() == nil || h.Current() == nil {
		return errors.Join(append(h.faults, fault.Failed.Errorf("no-deployment",
			"no complete deployment can be found on this disk: run osupgrade status as root, or osupgrade install to start anew"))...)
	}
	if !h.writes() {
		h.starts = h.Starts(onDisk)
		return nil
	}
	for _, fault := range h.faults {
		logrus.Warnf("mending the boot partition: %v", fault)
		h.Log(deployment.Info{}, state.Event{Event: "repaired", Message: fault.Error()})
	}
	if h.online() {
		h.DemoteDamaged()
	}
	// The command may be the way out of whatever stops this write.
	if err := errors.Join(h.save(), h.grub.Restore()); err != nil {
		logrus.Warnf("the node's state could not be recorded: %v", err)
	}
	h.starts = h.Starts(h.Order)
	return nil
}

func ioError(what string, err error) error {
	return fault.Failed.Errorf("io-error",
		"%s cannot be read or written, so nothing is removed or replaced: %w; look in dmesg, and if the disk is a file, for room beside it", what, err)
}

// scan corrects the records by what the store really holds. It fails if it
// cannot tell.
func (h *hold) scan(ctx context.Context) error {
	places, err := h.store.Places()
	if err != nil {
		for _, d := range h.Deployments {
			d.Note(state.Unreadable, err)
		}
		return err
	}
	var unreadable error
	found, damage := map[int]bool{}, map[string]error{}
	for _, place := range places {
		root, err := h.store.Root(place)
		if fault.IsIO(err) {
			unreadable = ioError(place, err)
		}
		var info deployment.Info
		if err == nil {
			info, err = readInfo(root)
		}
		if damage[place] = err; err != nil {
			continue
		}
		d := h.Find(info.ID)
		if d == nil {
			d = h.Add(info, place)
			d.Recovered = true
		}
		d.Place, found[info.ID] = place, true
	}
	for _, d := range slices.Clone(h.Deployments) {
		id, why := d.Info.ID, damage[d.Place]
		h.LastID = max(h.LastID, id)
		switch {
		case found[id]:
			h.recheck(ctx, d)
		case fault.IsIO(why):
			d.Note(state.Unreadable, why)
		case why != nil && (id == h.Booted || id == h.Order.Trial || slices.Contains(h.Order.Good, id)):
			d.Note(state.Incomplete, why)
		default:
			h.Drop(id)
		}
	}
	return cmp.Or(context.Cause(ctx), unreadable)
}

func readInfo(root string) (deployment.Info, error) {
	entry, err := bootloader.ReadEntry(root)
	if err != nil {
		return deployment.Info{}, err
	}
	if info, err := deployment.Read(root); err == nil && info.ID == entry.ID {
		return info, nil
	}
	// GRUB boots it all the same, and verify names the damaged file.
	return deployment.Info{Format: record.Format, ID: entry.ID, Version: entry.Version}, nil
}

// recheck checks a deployment as closely as the command needs.
func (h *hold) recheck(ctx context.Context, d *state.Deployment) {
	switch {
	case h.access == note && h.online():
	case h.access == glance && d.Damage == "":
		_ = h.checkKernel(d)
	default:
		_ = h.bootable(ctx, d)
	}
}

// noteChoice finds out why the node has booted a good deployment that is not the first.
func (h *hold) noteChoice(ctx context.Context) error {
	if h.Phase(h.Current()) != state.Good || h.Booted == h.Order.Good[0] {
		return nil
	}
	for _, id := range h.Order.Good {
		_ = h.bootable(ctx, h.Find(id)) // noted in the deployment
	}
	h.State.Started()
	return h.save()
}

// checkKernel makes the checks that GRUB will make, and notes the result.
func (h *hold) checkKernel(d *state.Deployment) error {
	root, err := h.store.Root(d.Place)
	if err == nil {
		err = bootloader.CheckEntry(root)
	}
	switch {
	case err == nil:
		d.Note(state.Whole, nil)
	case errors.Is(err, bootloader.ErrChecksum):
		d.Note(state.BadKernel, err)
	case fault.IsIO(err):
		d.Note(state.Unreadable, err)
	default:
		d.Note(state.Incomplete, err)
	}
	return damaged(d)
}

// bootable is checkKernel, and checks init too.
func (h *hold) bootable(ctx context.Context, d *state.Deployment) error {
	if err := h.checkKernel(d); err != nil {
		return err
	}
	root, err := h.store.Root(d.Place)
	if err == nil {
		err = d.Info.CheckInit(ctx, root)
	}
	if err != nil {
		d.Note(state.BadInit, err)
	}
	return damaged(d)
}

// damaged gives what the last check of a deployment found.
func damaged(d *state.Deployment) error {
	if d.Condition == state.Whole {
		return nil
	}
	return fault.Failed.Errorf("damaged", "%s would not boot: %s", describe(d), d.Damage)
}
