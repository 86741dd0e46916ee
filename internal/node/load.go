package node

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/record"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

const stateFile = recordsDir + "/state.json"

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

// load derives the state from the disk. Any of the boot partition's files may
// be lost.
func (h *hold) load() error {
	h.Now = now()
	var recordsErr error
	h.Records, recordsErr = record.Load[state.Records](filepath.Join(h.boot, stateFile))
	if errors.Is(recordsErr, record.ErrNewer) && h.writes() {
		return fault.Failed.Wrap("newer-format", recordsErr)
	}
	h.Deployments = slices.DeleteFunc(h.Deployments, func(d *state.Deployment) bool { return d == nil })
	// With neither block readable the order is empty, and Settle rebuilds it.
	h.Order, _ = h.grub.Order()
	h.faults = h.grub.Faults()
	orderLost := h.grub.OrderLost()
	if recordsErr != nil {
		h.faults = append(h.faults, fmt.Errorf("the records are unreadable, so the history and the quarantine are lost: %w", recordsErr))
	}
	if h.locked {
		if err := h.scan(); err != nil && (h.writes() || recordsErr != nil) {
			return err
		} else if err != nil {
			h.faults = append(h.faults, err)
		}
	}
	onDisk := h.Next()
	h.Settle(orderLost)
	if h.Current() == nil || h.Default() == nil {
		return errors.Join(append(h.faults, fault.Failed.Errorf("no-deployment",
			"no complete deployment can be found on this disk: run osupgrade status as root, or osupgrade install to start anew"))...)
	}
	if !h.writes() {
		if onDisk != nil && onDisk != h.Next() {
			h.unsettled = onDisk
			h.faults = append(h.faults, fmt.Errorf("a command was cut short, and GRUB still starts %s in place of %s: run osupgrade repair",
				describe(onDisk), describe(h.Next())))
		}
		return nil
	}
	for _, fault := range h.faults {
		logrus.Warnf("mending the boot partition: %v", fault)
		h.Log(deployment.Info{}, state.Event{Event: "repaired", Message: fault.Error()})
	}
	// The command may be the way out of whatever stops this write.
	if err := errors.Join(h.save(), h.grub.Restore()); err != nil {
		logrus.Warnf("the node's state could not be recorded: %v", err)
	}
	return nil
}

// scan corrects the records by what the store really holds.
func (h *hold) scan() error {
	places, err := h.store.Places()
	if err != nil {
		return err
	}
	found, damage := map[int]bool{}, map[string]string{}
	for _, place := range places {
		info, err := h.readPlace(place)
		if err != nil {
			damage[place] = err.Error()
			continue
		}
		d := h.Find(info.ID)
		if d == nil {
			d = h.Add(info, place)
		}
		d.Place, d.Damage, found[info.ID] = place, "", true
	}
	for _, d := range slices.Clone(h.Deployments) {
		id := d.Info.ID
		h.LastID = max(h.LastID, id)
		if found[id] {
			continue
		}
		// One that is meant to boot is not forgotten over an error that may pass.
		why, exists := damage[d.Place]
		if exists && (id == h.Booted || id == h.Order.Trial || slices.Contains(h.Order.Good, id)) {
			d.Damage = why
		} else {
			h.Drop(id)
		}
	}
	return nil
}

func (h *hold) readPlace(place string) (deployment.Info, error) {
	root, err := h.store.Root(place)
	if err != nil {
		return deployment.Info{}, err
	}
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

// bootable makes the checks that GRUB will make.
func (h *hold) bootable(d *state.Deployment) error {
	root, err := h.store.Root(d.Place)
	if err == nil {
		err = bootloader.CheckEntry(root)
	}
	if err != nil {
		return fault.Failed.Errorf("damaged", "%s would not boot: %w", describe(d), err)
	}
	return nil
}
