package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
)

// load derives the state from the disk. Any of the boot partition's files may be lost.
func load(ctx context.Context, s *session, access machine.Access) (err error) {
	if s.lock != nil && !access.Writes() {
		if s.besideWriter, err = s.lock.HasWriter(); err != nil {
			return err
		}
	}
	var recordsErr error
	s.Records, recordsErr = s.boot.Load()
	onDisk, orderLost, damage := s.loader.Read()
	if s.Order = onDisk; recordsErr != nil {
		damage = append(damage, fmt.Errorf("the records are unreadable, so the history and the quarantine are lost: %w", recordsErr))
	}
	if s.faults == nil {
		s.faults = damage
	}
	if access.Writes() {
		if err := mayOverwrite(recordsErr, damage); err != nil {
			return err
		}
	}
	if s.store != nil {
		s.storeErr = scan(ctx, s, access, orderLost)
	}
	// Only a command that removes nothing can go on by the records alone.
	if s.storeErr != nil && (access == machine.WriteStore || recordsErr != nil || ctx.Err() != nil) {
		return s.storeErr
	}
	if s.Settle(orderLost); s.Default() == nil || s.Current() == nil {
		return errors.Join(append(s.faults, fault.Failed.Errorf(reason.NoDeployment,
			"no complete deployment can be found on this disk: run osupgrade doctor, as root"))...)
	}
	if access.Writes() {
		for _, fault := range s.faults {
			warn("mending the boot partition", fault)
		}
		s.Mended(s.faults)
		// Only warn: the command may be what repairs the cause of the failure.
		warn("the node's state could not be recorded", errors.Join(s.save(), s.loader.Restore()))
	}
	// If another run is writing, it may be between saving the records and the order. That is no damage.
	if access.Writes() || s.besideWriter {
		onDisk = s.Order
	}
	s.starts = s.Starts(onDisk)
	return nil
}

// mayOverwrite lets a file of the boot partition be made anew only if it is known to be damaged.
func mayOverwrite(recordsErr error, damage []error) error {
	if errors.Is(recordsErr, record.ErrNewer) {
		return fault.Failed.Wrap(reason.NewerFormat, recordsErr)
	}
	if i := slices.IndexFunc(damage, fault.IsIO); i >= 0 {
		return fault.IO("the boot partition", damage[i])
	}
	return nil
}

// scan finds what the store holds, and checks it as closely as the command needs.
// It fails if it cannot tell.
func scan(ctx context.Context, s *session, access machine.Access, orderLost bool) (unreadable error) {
	places, err := s.readablePlaces()
	if err != nil {
		for _, d := range s.Systems() {
			d.Note(state.Unreadable, err)
		}
		return err
	}
	found := make([]state.Found, len(places))
	for i, place := range places {
		root, err := s.store.Root(place)
		if found[i] = (state.Found{Place: place, Err: err}); err == nil {
			found[i].Info, found[i].Err = readInfo(s.loader, root)
		} else if fault.IsIO(err) {
			unreadable = fault.IO(place, err)
		}
	}
	for _, d := range s.Reconcile(append(found, findOldSystem(s)...)) {
		// To save time, a boot and a trial's verdict do not read the kernels, and status does not read init.
		if access != machine.WriteVerdict || orderLost {
			checkSystemBoots(ctx, s, d, access != machine.ReadUnlessBusy || d.Damage != "")
		}
	}
	return cmp.Or(context.Cause(ctx), unreadable)
}

func readInfo(loader layout.Loader, root string) (deployment.Info, error) {
	entry, err := loader.Entry(root)
	if err != nil {
		return deployment.Info{}, err
	}
	if info, err := deployment.Read(root); err == nil && info.ID == entry.ID {
		return info, nil
	}
	// GRUB boots a tree whose description is damaged, so it still counts. verify names the damaged file.
	return deployment.Info{Format: record.Format, ID: entry.ID, Version: entry.Version}, nil
}

// check notes in a deployment whether GRUB would load it, and withInit whether it would then come up.
func check(ctx context.Context, s *session, d *state.Deployment, withInit bool) {
	root, err := s.store.Root(d.Place)
	if err != nil {
		d.Note(max(d.Condition, state.Unreadable), err)
		return
	}
	var initErr error
	var reading sync.WaitGroup
	if withInit {
		reading.Go(func() { initErr = d.Info.CheckInit(ctx, root) })
	}
	d.Note(s.loader.Check(root))
	if reading.Wait(); d.Condition == state.Whole && initErr != nil {
		d.Note(state.BadInit, initErr)
	}
}
