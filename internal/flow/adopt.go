package flow

import (
	"cmp"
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
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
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
	adopted.Options
	Consent
	Retry bool
}

// adopter puts a candidate beside the running system.
type adopter struct {
	node      *Node
	candidate *candidate
	request   Request
	fetch     fetching
	// planning is the machine as the plan sees it, before anything is locked or written.
	planning *session
	// files is what the deployment will hold. judge finds that out.
	files  footprint.Files
	survey *adopted.Survey
	seeds  seeds
	// again is set if an earlier adoption has begun.
	again bool
}

// Adopt stages an image beside the running system, and arms it with that as the fallback.
// If anything stands in the way, the result has the plan beside the error.
func (n *Node) Adopt(ctx context.Context, request Adoption) (_ api.Result, err error) {
	if _, err := deployment.Booted(); err == nil {
		return api.Result{}, fault.Usage.Errorf(reason.AlreadyANode, "osupgrade booted this machine, so it is a node already, and takes no image such as %q here: "+
			"use osupgrade upgrade, or give only --share and --carry, once for each path", request.Image)
	}
	if err := adopted.CheckHost(); err != nil {
		return api.Result{}, err
	}
	a, err := n.survey(ctx, request)
	if err != nil {
		return api.Result{}, err
	}
	_, notDownloaded := os.Stat(a.fetch.spool)
	// The download is kept for the next step, unless that would be all that a refused adoption leaves behind.
	keepDownload := notDownloaded == nil || request.DryRun
	defer func() {
		if err = errors.Join(err, a.candidate.image.Close()); !keepDownload {
			err = errors.Join(err, a.survey.DropSpool())
		}
	}()
	if err := a.judge(ctx); err != nil {
		return api.Result{}, err
	}
	info := a.candidate.info
	a.survey.SuggestCommand(request.Image, request.Options)
	if plan := a.survey.Plan; len(plan.Obstacles) > 0 {
		return api.Result{Plan: &plan, Image: info.Image, Digest: info.Digest, Version: info.Version}, a.survey.Refusal()
	}
	if r, err := request.ask(a.survey.Plan, reason.WouldAdopt, fmt.Sprintf("would try %s on this machine, with %s to fall back to", info.Version, a.survey.OldName)); r != nil {
		r.Image, r.Digest, r.Version = info.Image, info.Digest, info.Version
		return *r, err
	}
	keepDownload = true
	return a.adopt(ctx)
}

// survey looks at the machine and opens the image.
func (n *Node) survey(ctx context.Context, request Adoption) (*adopter, error) {
	a := &adopter{node: n}
	var err error
	if a.survey, err = adopted.Look(ctx, request.Options); err != nil {
		return nil, err
	}
	c := request.Config.ForInstall(request.Image)
	c.KernelArgs, c.Persist = slices.Concat(a.survey.KernelArgs, c.KernelArgs), slices.Concat(a.survey.Persist, c.Persist)
	if a.seeds, err = (Installation{Image: request.Image, Config: c}).seeds(); err != nil {
		return nil, err
	}
	planned := a.survey.Parts(false)
	s := &session{node: n, store: planned.Store, space: planned.Space, loader: planned.Loader, bootCode: planned.BootCode}
	if a.again, err = loadEarlierAdoption(ctx, s, a.survey.RootDir); err != nil {
		return nil, err
	}
	a.planning, a.fetch = s, fetching{spool: filepath.Join(a.survey.RootDir, adopted.Spool)}
	a.request = Request{Image: request.Image, Retry: request.Retry, adoptOptions: &request.Options}
	if a.candidate, err = openImage(ctx, n, a.request, c, "", machine.HardwareOf(&a.survey.Layout), ""); err != nil {
		return nil, err
	}
	info := &a.candidate.info
	info.Parent, info.Adopted, info.Adopting, info.Defaults = state.OldID, true, true, deployment.LatestDefaults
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
	// An adoption that was interrupted at its start has no state yet, and Begin completes it.
	if fault.Has(err, reason.NoDeployment) {
		s.faults, err = []error{err}, nil
	}
	return true, err
}

// judge reads the image through, and notes every reason why it would not come up here.
func (a *adopter) judge(ctx context.Context) error {
	s, c := a.planning, a.candidate
	o := a.fetch.optionsOn(s, c, nil)
	a.survey.Refuse(checkRecords(s, c.info, a.request))
	free, reserve, err := adopted.Room(a.survey.RootDir)
	if fetch := c.image.BytesToFetch(o); err == nil && fetch > free.Bytes {
		a.survey.Refuse(s.space.Full(fmt.Errorf("its download alone has %s, and there are %s beside a reserve of %s", text.Bytes(fetch), text.Bytes(free.Bytes), text.Bytes(reserve.Bytes))))
		return nil
	} else if err != nil {
		return err
	}
	err = c.scan(ctx, o, func(system *image.System, tree *unpack.Scanned) (err error) {
		a.survey.Refuse(c.takeTree(system, tree))
		files := tree.Files(deployment.Index)
		for _, check := range suitsNode(s, c, state.OldID, false) {
			a.survey.Refuse(check(imageTree{system, tree, files.CopyOf("etc")}))
		}
		if a.files, err = c.withOurs(ctx, system, tree, files, false); err != nil {
			a.survey.Refuse(err)
		}
		// /etc is kept twice more, and a first boot copies what the image has in the shared directories.
		need := a.files.OnExt4().Plus(files.CopyOf("etc").OnExt4()).Plus(files.CopyOf("etc").OnExt4())
		for _, dir := range c.shared {
			need = need.Plus(files.CopyOf(dir.At[1:]).OnExt4())
		}
		a.survey.Plan.KernelArgs = slices.Concat(a.survey.RootArgs, c.info.Args())
		return cmp.Or(a.survey.Suit(ctx, system, tree, need), context.Cause(ctx))
	})
	if errors.Is(err, fault.Refused) {
		a.survey.Refuse(err)
		return nil
	}
	return err
}

// adopt leaves nothing behind if a first adoption fails.
func (a *adopter) adopt(ctx context.Context) (api.Result, error) {
	n := *a.node
	n.Machine, n.Host = machine.Adopting{Survey: a.survey}, host.BeingAdopted(a.survey.Verdict())
	r, err := with(ctx, &n, machine.WriteStore, func(s *session) (api.Result, error) {
		return a.stageAndArm(ctx, s)
	})
	if err != nil && !a.again && !fault.Has(err, reason.Busy) {
		_, undoErr := a.node.undoAs(context.WithoutCancel(ctx), machine.Booted{}, Consent{})
		warn("osupgrade adopt --undo has to remove what was written", undoErr)
	}
	return r, err
}

func (a *adopter) stageAndArm(ctx context.Context, s *session) (r api.Result, err error) {
	// The plan read the records before this run had the lock.
	if err := checkRecords(s, a.candidate.info, a.request); err != nil {
		return r, err
	}
	data, err := s.openData()
	if err != nil {
		return r, err
	}
	// The image's accounts get the numbers that own the machine's files.
	if err := accounts.On(data).RememberIDs(state.OldID, a.survey.RootDir); err != nil {
		return r, err
	}
	for _, d := range s.Systems() {
		if s.Phase(d) != state.Good {
			if err := remove(ctx, s, d); err != nil {
				return r, err
			}
		}
	}
	p := &pull{session: s, candidate: a.candidate, request: a.request, fetch: a.fetch, current: nodeState{data, state.OldID}, files: a.files}
	staged, err := p.stage(ctx)
	if err != nil {
		return r, err
	}
	d := staged.deployment
	root, err := s.store.Root(d.Place)
	if err != nil {
		return r, err
	}
	if err := a.survey.Carry(d.Info.ID, root, s.WasNode(), a.seeds.write); err != nil {
		return r, err
	}
	s.Unblock(a.candidate.info)
	s.Paused = nil
	pruneQuietly(ctx, s, a.candidate.settings.Keep)
	r, err = arm(ctx, s, d)
	r.Bytes = staged.bytes
	return r, err
}
