package flow

import (
	"context"
	"errors"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/state"
)

// admitReaders lets other runs read while this one changes the store, which may take long.
// On an offline disk they join this run's mounts, so all that it writes to is mounted first.
func (s *session) admitReaders() error {
	if s.lock == nil {
		return nil
	}
	_, _ = s.openData() // a command that needs the partition asks again, and reports the error
	s.admitsReaders = true
	return s.lock.AdmitReaders()
}

// withoutReaders is for a step that destroys a tree, which a reader may have open.
func (s *session) withoutReaders(ctx context.Context, step func() error) error {
	if !s.admitsReaders {
		return step()
	}
	if err := s.lock.ExcludeReaders(ctx); err != nil {
		return err
	}
	return errors.Join(step(), s.lock.AdmitReaders())
}

// awaitReaders lets the command that wrote to an offline disk be the one that unmounts it.
// All is flushed already, so a reader that stays long is no reason to fail.
func (s *session) awaitReaders(ctx context.Context) {
	if s.admitsReaders && s.node.Offline() {
		if err := s.lock.ExcludeReaders(ctx); err != nil && ctx.Err() == nil {
			logrus.Warn("the disk stays mounted until a command that still reads it has finished")
		}
	}
}

// readablePlaces leaves out the place that another run may be filling.
func (s *session) readablePlaces() ([]string, error) {
	places, err := s.store.Places()
	if recorded := state.Places(s.Systems()); s.besideWriter && len(recorded) > 0 {
		places = slices.DeleteFunc(places, func(place string) bool { return !slices.Contains(recorded, place) })
	}
	return places, err
}
