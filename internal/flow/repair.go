package flow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/backup"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/rescue"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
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
	// AllowLoss lets CheckData delete or cut damaged files. Without it, Repair lists them and stops.
	AllowLoss bool
}

// Repair rebuilds grub.cfg, grubenv and the records from what is on the disk.
func (n *Node) Repair(ctx context.Context, repairs Repairs) (api.Result, error) {
	return with(ctx, n, machine.Repair, func(s *session) (api.Result, error) {
		r := &repair{session: s, asked: repairs, actions: s.repairs}
		for _, step := range []func(context.Context) error{r.mendBootFiles, r.mendData, r.chooseBoot, r.mendEtc, r.mendLoader, r.checkData} {
			if err := step(ctx); err != nil {
				// No result is printed, and a copy that was saved must still be named.
				for _, action := range r.actions {
					logrus.Info(action)
				}
				return api.Result{}, err
			}
		}
		if s.backUp(); s.storeErr != nil {
			return api.Result{}, s.storeErr
		}
		if err := s.Next().Damaged(); err != nil {
			return api.Result{}, fmt.Errorf("%w, and repair cannot mend that: run osupgrade upgrade --reinstall", err)
		}
		if len(r.actions) == 0 {
			return result(api.Unchanged, reason.NothingToRepair, s.Next(), "there is nothing to repair: "+bootsNext(s)), nil
		}
		answer := result(api.Repaired, reason.Repaired, s.Next(), "repaired: "+bootsNext(s))
		answer.Actions = r.actions
		return answer, nil
	})
}

// repair is one run of Repair, with what it has done so far.
type repair struct {
	session *session
	asked   Repairs
	actions []string
}

func (r *repair) did(actions ...string) { r.actions = append(r.actions, actions...) }

func (r *repair) mendBootFiles(context.Context) error {
	s := r.session
	for _, fault := range s.faults {
		r.did("mended: " + fault.Error())
	}
	// The rescue copy has to be fresh before data is touched, or another /etc comes into use.
	s.backUp()
	if first := s.InUse(); s.DemoteDamaged() {
		r.did(fmt.Sprintf("made %s the default, since %v", s.Default(), first.Damaged()))
	}
	// Loading has tried this already, and only warned of a failure.
	return errors.Join(s.save(), s.loader.Restore())
}

func (r *repair) mendData(ctx context.Context) error {
	s := r.session
	if r.asked.FormatData {
		r.did("made the data partition's filesystem anew; it is used from the next boot")
		return s.repairer.Data.Mend(ctx, layout.Format)
	}
	if !r.asked.CheckData {
		return nil
	}
	r.did("checked the data partition; it is used from the next boot")
	how := layout.KeepFiles
	if r.asked.AllowLoss {
		how = layout.AllowLoss
	}
	if err := s.repairer.Data.Mend(ctx, how); err != nil {
		return err
	}
	data, err := s.openData()
	if err != nil {
		return nil // a boot that began without the data partition cannot mount it now
	}
	actions, err := rescue.LockTrustIfOrphaned(data, s.InUse().Info)
	r.did(actions...)
	return err
}

// checkData keeps a repair from reporting success while the node would boot without its state.
func (r *repair) checkData(ctx context.Context) error {
	s := r.session
	_, unusable := s.openData()
	if unusable == nil || r.asked.CheckData || r.asked.FormatData || s.adoption != nil {
		return nil
	}
	if r.asked != (Repairs{}) {
		warn("the data partition is not repaired", unusable)
		return nil
	}
	if err := s.repairer.Data.Mend(ctx, layout.SafeRepairs); err != nil {
		return fmt.Errorf("all but the data partition is repaired: %w", err)
	}
	if _, err := s.openData(); err != nil && s.node.Offline() {
		return fmt.Errorf("all but the data partition is repaired: %w", err)
	}
	r.did("checked the data partition; it is used from the next boot")
	return nil
}

func (r *repair) chooseBoot(ctx context.Context) error {
	s := r.session
	if r.asked.Boot == 0 {
		return nil
	}
	d, err := s.Get(r.asked.Boot)
	if err != nil {
		return err
	}
	if err := d.Damaged(); err != nil {
		return err
	}
	var working state.Arming
	if s.Phase(d) != state.Good {
		// A repair has to work on a system whose systemd does not.
		working, err = s.node.working(ctx)
		warn("the trial will not be held to the services that run now", err)
		namePreArmHooks(s, "a repair runs none")
	}
	s.Choose(d, working)
	r.did("chose " + d.String())
	return s.save()
}

// mendEtc gives the deployment in use an /etc, or the one that was asked for.
func (r *repair) mendEtc(context.Context) error {
	s := r.session
	d := s.DeploymentInUse()
	if d == nil {
		return nil
	}
	data, err := s.openData()
	if err == nil {
		if err = etcdir.On(data).Sweep(&s.State); fault.IsIO(err) {
			return fault.IO("the data partition", err)
		}
	}
	switch {
	case r.asked.UseEtc != "":
		if err != nil {
			return err
		}
		action, err := useSetAsideEtc(s, data, d, r.asked.UseEtc)
		if err == nil {
			r.did(action)
		}
		return err
	case data == "" || data.HasEtc(d.Info.ID):
		return nil // doctor says what data needs
	}
	r.did("made /etc for " + d.String() + " from its image and the rescue copy")
	return ensureEtc(s, d, d.Info.Parent)
}

func (r *repair) mendLoader(ctx context.Context) error {
	s := r.session
	var kept []string // if empty, the loader is taken from this host, or from the disk itself
	if s.Phase(s.InUse()) == state.Good {
		kept = s.keptRoots()
	}
	actions, err := s.repairer.Loader.Mend(ctx, kept, s.keepCopy)
	if r.did(actions...); err == nil && r.asked.Bootloader {
		if err = s.repairer.Loader.Reinstall(ctx, kept); err == nil {
			r.did("wrote GRUB anew")
		}
	}
	if err != nil {
		return fmt.Errorf("all but the partition table or GRUB's code is repaired: %w", err)
	}
	r.did(s.updateLoader()...)
	return nil
}

// useSetAsideEtc gives a deployment the /etc that was set aside under that name, and says so.
func useSetAsideEtc(s *session, data persist.Dir, d *state.Deployment, name string) (action string, err error) {
	root, err := s.store.Root(d.Place)
	if err != nil {
		return "", err
	}
	changes, err := etcdir.On(data).UseSetAside(name, d.Info.ID, filepath.Join(root, "etc"))
	if err != nil {
		return "", err
	}
	d.NoteHeldBack(changes)
	return fmt.Sprintf("gave %s the /etc that was set aside as %s, from its next boot on, and set its own aside", d, name), s.saveRecords()
}

// keepCopy saves a file that a repair has to remove.
func (s *session) keepCopy(name string, content io.Reader) (where string, err error) {
	data, _ := s.openData() // without it, the copy goes to this host
	saved, err := backup.Open(data)
	if err != nil {
		return "", err
	}
	return saved.Keep(name, content)
}
