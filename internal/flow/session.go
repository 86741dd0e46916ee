package flow

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/persist/rescue"
	"github.com/osupgrade/osupgrade/internal/state"
)

// session is the node's state and its open machine, for the length of one call.
type session struct {
	state.State
	node     *Node
	hardware func() machine.Hardware

	// These are the parts of the layout.
	store      layout.Store
	space      layout.Space
	loader     layout.Loader
	bootCode   layout.BootCode
	boot       persist.Boot
	dataVolume layout.Data
	oldSystem  *layout.OldSystem
	repairer   layout.Repair
	// adoption is nil unless the machine is adopted.
	adoption *adopted.Layout

	// lock is nil if only the records are read. admitsReaders is set in a writer that
	// others may read beside, and besideWriter in a reader that has found a writer at work.
	lock                        *lock.Lock
	admitsReaders, besideWriter bool

	// faults is the damage that was found on the boot partition, and repairs
	// what opening it has mended.
	faults  []error
	repairs []string
	// storeErr says why the store could not all be read.
	storeErr error
	// starts is what GRUB would start from the disk as it is, or nil.
	starts *state.Deployment
}

// with runs do on the settled state, which is written back first if access allows.
func with[T any](ctx context.Context, n *Node, access machine.Access, do func(*session) (T, error)) (value T, err error) {
	parts, err := n.Machine.Open(ctx, access)
	if err != nil {
		return value, err
	}
	defer func() { err = errors.Join(err, parts.Close()) }()
	s := newSession(n, parts)
	if err := load(ctx, s, access); err != nil {
		return value, err
	}
	if access == machine.WriteStore {
		if err := s.admitReaders(); err != nil {
			return value, err
		}
		defer s.awaitReaders(ctx)
	}
	return do(s)
}

// do is with for a call that has no answer.
func do(ctx context.Context, n *Node, access machine.Access, f func(*session) error) error {
	_, err := with(ctx, n, access, func(s *session) (struct{}, error) { return struct{}{}, f(s) })
	return err
}

func newSession(n *Node, p *machine.Parts) *session {
	l := p.Layout
	s := &session{
		node: n, hardware: p.Hardware, adoption: p.Adoption, repairs: p.Repairs, lock: p.Lock,
		store: l.Store, space: l.Space, loader: l.Loader, bootCode: l.BootCode, boot: l.Records, dataVolume: l.Data, oldSystem: l.OldSystem, repairer: l.Repair,
	}
	s.Booted, s.BootID, s.Now = p.Booted, p.BootID, now()
	if p.BootFault != nil {
		s.faults = []error{p.BootFault}
	}
	return s
}

// openData mounts the data partition, if that has not been done yet.
func (s *session) openData() (persist.Dir, error) { return s.dataVolume.Open() }

// save writes the records before the boot order, so that Settle can finish a save that was interrupted.
// The order is written even if the records cannot be: a rollback has to work.
func (s *session) save() error { return errors.Join(s.saveRecords(), s.saveOrder()) }

func (s *session) saveRecords() error { return s.boot.Save(s.Records) }
func (s *session) saveOrder() error   { return s.loader.Set(s.Order) }

// backUp keeps on the boot partition what a recovery needs. Failing at that is
// no reason to fail a command.
func (s *session) backUp() {
	warn("no space is held in reserve for the records", s.boot.Reserve())
	warn("the copy of GRUB's code is not up to date", s.bootCode.BackUp())
	data, err := s.openData()
	if err == nil {
		warn("any user can enter the data partition", data.MakePrivate())
	}
	if err == nil && s.Phase(s.InUse()) == state.Good && data.HasEtc(s.InUse().Info.ID) {
		warn("the rescue copy of /etc is not up to date", rescue.Of(data, s.boot).Save(&s.State))
		warn("the record of the node's ids is not up to date", accounts.On(data).RememberIDs(s.InUse().Info.ID))
	}
}

// rootOf is "" for a deployment that is damaged or gone, and for a system that the store does not hold.
func (s *session) rootOf(d *state.Deployment) string {
	if d != nil && d.Condition == state.Whole && s.store != nil {
		if root, err := s.store.Root(d.Place); err == nil {
			return root
		}
	}
	return ""
}

// currentRoot is the tree of the current system, or "" if that cannot be read.
func (s *session) currentRoot() string {
	if s.node.Offline() {
		return s.rootOf(s.Current())
	}
	return s.node.Host.Files.Root()
}

// etc is the directory that stands for the node's /etc, as config.Source takes it. Offline that is
// the disk's own: a rescue shell must not get an image past the node's trust settings by having none.
func (s *session) etc() (string, error) {
	if !s.node.Offline() {
		return s.node.Host.Files.Etc(), nil
	}
	if dir, inUse := etcOfOldSystem(s); inUse {
		return dir, nil
	}
	id := s.InUse().Info.ID
	data, err := s.openData()
	if err == nil && !data.HasEtc(id) {
		err = fault.Failed.Errorf(reason.DataUnusable, "deployment %d has no /etc on the data partition: run osupgrade repair", id)
	}
	return data.Etc(id), err
}

// config is that of the /etc in use.
func (s *session) config() (c config.Config, etc string, err error) {
	if etc, err = s.etc(); err == nil {
		c, err = s.node.Config(etc)
	}
	return c, etc, err
}

func warn(what string, err error) {
	if err != nil {
		logrus.Warnf("%s: %v", what, err)
	}
}
