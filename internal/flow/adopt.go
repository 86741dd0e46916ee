package flow

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Consent says whether a plan may be carried out.
type Consent struct {
	DryRun bool
	// Approve, if set, sees the plan first, and stops the command with its error.
	Approve func(api.Plan) error
}

// access is what the machine is opened for. A dry run only reads.
func (c Consent) access(forWork machine.Access) machine.Access {
	if c.DryRun {
		return machine.Read
	}
	return forWork
}

// ask gives the answer of a dry run, or nil if the work is to be done.
func (c Consent) ask(plan api.Plan, code reason.Code, would string) (*api.Result, error) {
	if c.DryRun {
		return &api.Result{Outcome: api.DryRun, Reason: string(code), Message: would + "; nothing was changed", Plan: &plan}, nil
	}
	if c.Approve != nil {
		if err := c.Approve(plan); err != nil {
			return &api.Result{}, err
		}
	}
	return nil, nil
}

// Adoption describes how the running system is to become a node.
type Adoption struct {
	Image  string
	Config config.Config
	adopted.Wishes
	Consent
	Retry bool
}

// adopter is a pull onto the old system.
type adopter struct {
	*pull
	survey *adopted.Survey
	seeds  seeds
	// again is set if an earlier adoption has begun.
	again bool
}

// Adopt stages an image beside the running system, and arms it with that as the fallback.
// If anything stands in the way, the result has the plan beside the error.
func (n *Node) Adopt(ctx context.Context, request Adoption) (_ api.Result, err error) {
	if _, err := deployment.Booted(); err == nil {
		return api.Result{}, fault.Usage.Errorf(reason.AlreadyANode, "osupgrade booted this machine, so it is a node already: use osupgrade upgrade")
	}
	if err := adopted.CheckHost(); err != nil {
		return api.Result{}, err
	}
	a, err := n.survey(ctx, request)
	if err != nil {
		return api.Result{}, err
	}
	defer func() {
		// A dry run may add to the download cache, which another run may be reading.
		if err = errors.Join(err, a.image.Close()); !request.DryRun {
			err = errors.Join(err, os.RemoveAll(a.spool))
		}
	}()
	if err := a.judge(ctx); err != nil {
		return api.Result{}, err
	}
	if plan := a.survey.Plan; len(plan.Obstacles) > 0 {
		return api.Result{Plan: &plan, Image: a.info.Image, Digest: a.info.Digest, Version: a.info.Version}, a.survey.Refusal()
	}
	if r, err := request.ask(a.survey.Plan, reason.WouldAdopt, fmt.Sprintf("would try %s on this machine, with %s to fall back to", a.info.Version, a.survey.OldName)); r != nil {
		r.Image, r.Digest, r.Version = a.info.Image, a.info.Digest, a.info.Version
		return *r, err
	}
	return a.adopt(ctx)
}

// survey looks at the machine and opens the image.
func (n *Node) survey(ctx context.Context, request Adoption) (a adopter, err error) {
	if a.survey, err = adopted.Look(ctx, request.Wishes); err != nil {
		return a, err
	}
	c := request.Config.ForInstall(request.Image)
	c.KernelArgs, c.Persist = slices.Concat(a.survey.KernelArgs, c.KernelArgs), slices.Concat(a.survey.Persist, c.Persist)
	if a.seeds, err = (Installation{Image: request.Image, Config: c}).seeds(); err != nil {
		return a, err
	}
	s := &session{node: n, store: a.survey.Store(), bootOrder: a.survey.Order()}
	if a.again, err = loadEarlierAdoption(ctx, s, a.survey.RootDir); err != nil {
		return a, err
	}
	a.pull = &pull{
		session: s, Request: Request{Image: request.Image, Retry: request.Retry, wishes: request.Wishes},
		space: s.store, inUse: store.OldID, spool: filepath.Join(a.survey.RootDir, adopted.Spool),
	}
	if a.candidate, err = openImage(ctx, n, a.Request, c, "", machine.HardwareOf(&a.survey.Machine), ""); err != nil {
		return a, err
	}
	a.info.Parent, a.info.Adopted, a.info.Defaults = store.OldID, true, deployment.LatestDefaults
	return a, nil
}

// loadEarlierAdoption gives the session the state that an earlier adoption of the machine at root has left, if one has begun.
func loadEarlierAdoption(ctx context.Context, s *session, root string) (begun bool, err error) {
	if _, err := adopted.Load(root); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	err = do(ctx, s.node, machine.Read, func(earlier *session) error {
		s.State, s.faults = earlier.State, earlier.faults
		return nil
	})
	// One that was cut short at once has no state yet, and Begin completes it.
	if fault.Has(err, reason.NoDeployment) {
		s.faults, err = []error{err}, nil
	}
	return true, err
}

// judge reads the image through, and notes every reason why it would not come up here.
func (a adopter) judge(ctx context.Context) error {
	a.survey.Refuse(checkRecords(a.session, a.info, a.Request))
	room, reserve, err := store.Room(a.survey.RootDir)
	if fetch := a.image.BytesToFetch(a.options()); err == nil && fetch > room.Bytes {
		a.survey.Refuse(a.space.Full(fmt.Errorf("its download alone has %s, and there are %s beside a reserve of %s", text.Bytes(fetch), text.Bytes(room.Bytes), text.Bytes(reserve.Bytes))))
		return nil
	} else if err != nil {
		return err
	}
	a.examined = true
	err = a.scan(ctx, a.options(), func(system *image.System, tree *unpack.Scanned) (err error) {
		a.survey.Refuse(a.takeTree(system, tree))
		for _, check := range a.suitChecks(system, tree) {
			a.survey.Refuse(check())
		}
		files := tree.Files(deployment.Index)
		if a.files, err = a.withOurs(ctx, system, tree, files, a.Reinstall); err != nil {
			a.survey.Refuse(err)
		}
		// /etc is kept twice more, and a first boot copies what the image has in the shared directories.
		need := a.files.OnExt4().Plus(files.CopyOf("etc").OnExt4()).Plus(files.CopyOf("etc").OnExt4())
		for _, dir := range a.shared {
			need = need.Plus(files.CopyOf(dir.At[1:]).OnExt4())
		}
		a.survey.Plan.KernelArgs = slices.Concat(a.survey.RootArgs, a.info.Args())
		a.survey.Suit(system, tree, need)
		return context.Cause(ctx)
	})
	if errors.Is(err, fault.Refused) {
		a.survey.Refuse(err)
		return nil
	}
	return err
}

// adopt leaves nothing behind if a first adoption fails.
func (a adopter) adopt(ctx context.Context) (api.Result, error) {
	n := *a.node
	n.Machine, n.Host = machine.OldSystem{Survey: a.survey}, host.BeingAdopted(a.survey.Reach)
	r, err := with(ctx, &n, machine.WriteStore, func(s *session) (api.Result, error) {
		a.session = s
		return a.stageAndArm(ctx)
	})
	if err != nil && !a.again && !fault.Has(err, reason.Busy) {
		_, undoErr := a.node.undoAs(context.WithoutCancel(ctx), machine.Booted{}, Consent{})
		warn("osupgrade adopt --undo has to remove what was written", undoErr)
	}
	return r, err
}

func (a adopter) stageAndArm(ctx context.Context) (r api.Result, err error) {
	// The plan read the records before this run had the lock.
	if err := checkRecords(a.session, a.info, a.Request); err != nil {
		return r, err
	}
	if a.data, err = a.disk.Data(); err != nil {
		return r, err
	}
	// The image's accounts get the numbers that own the machine's files.
	if err := accounts.On(a.data).RememberIDs(store.OldID, a.survey.RootDir); err != nil {
		return r, err
	}
	for _, d := range slices.Clone(a.Deployments) {
		if a.Phase(d) != state.Good {
			if err := remove(ctx, a.session, d); err != nil {
				return r, err
			}
		}
	}
	d, err := a.stage(ctx)
	if err != nil {
		return r, err
	}
	root, err := a.store.Root(d.Place)
	if err != nil {
		return r, err
	}
	err = etcdir.On(a.data).Start(d.Info.ID, root+"/etc", func(etc string) error {
		return inOrder(func() error { return a.survey.Carry(etc, root, a.WasNode()) }, func() error { return a.seeds.write(etc) })
	})
	if err != nil {
		return r, err
	}
	a.Unblock(a.info)
	a.Paused = nil
	pruneQuietly(ctx, a.session, a.settings.Keep)
	r, err = arm(ctx, a.session, d)
	r.Bytes = a.bytes
	return r, err
}
