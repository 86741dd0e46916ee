package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/scratch"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/judge/diff"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// preview refuses what the upgrade would refuse, and writes nothing to the node.
func preview(ctx context.Context, p *pull) (_ api.Result, err error) {
	current := p.Current()
	if p.Runs(p.info) && !p.Reinstall {
		return upToDate(current), nil
	}
	if err := checkRecords(p.session, p.info, p.Request); err != nil {
		return api.Result{}, err
	}
	if err := p.preflight(ctx); err != nil {
		return api.Result{}, err
	}
	if err := p.examineOnce(ctx); err != nil {
		return api.Result{}, err
	}
	fetch, err := p.bytesToFetch()
	if err != nil {
		return api.Result{}, err
	}
	logrus.Info("finding what this node would hold back")
	temp, err := scratch.NewDirectory(scratch.Dir(), scratch.Preview)
	if err != nil {
		return api.Result{}, err
	}
	defer func() { err = errors.Join(err, temp.Remove()) }()
	changes, err := wouldChange(ctx, p, filepath.Join(temp.Path, "root"))
	if err != nil {
		return api.Result{}, err
	}
	held := state.HeldBack(changes)
	found := &api.Preview{
		FromVersion: current.Info.Version, FromKernel: current.Info.Kernel, ToKernel: p.info.Kernel,
		KernelArgs: notNil(p.info.KernelArgs), Fetch: fetch, Delta: p.image.HasDelta(),
		Conflicts: notNil(state.Conflicts(held)), HeldBack: notNil(held), InUse: notNil(state.InUse(changes)), Replaces: []int{},
	}
	found.AddedKernelArgs, found.RemovedKernelArgs = diff.OnlyIn(p.info.Args(), current.Info.Args()), diff.OnlyIn(current.Info.Args(), p.info.Args())
	if p.node.Offline() && !p.StageOnly {
		namePreArmHooks(p.session, offlineArming)
	}
	for _, d := range p.displaced {
		found.Replaces = append(found.Replaces, d.Info.ID)
	}
	return api.Result{
		Outcome: api.DryRun, Reason: string(reason.WouldUpgrade), Version: p.info.Version, Image: p.info.Image, Digest: p.info.Digest, Preview: found,
		Message: fmt.Sprintf("would upgrade %s to %s; nothing was changed", current, p.info.Version),
	}, nil
}

// wouldChange extracts below root what the image has of the node's state, and lists
// where the node would depart from it.
func wouldChange(ctx context.Context, p *pull, root string) ([]api.Change, error) {
	o, etc := p.options(), filepath.Join(root, "etc")
	o.Index, o.Only = filepath.Join(root, deployment.Index), []string{"etc", "usr/lib/passwd", "usr/lib/group", "usr/lib/sysusers.d"}
	for _, dir := range p.shared {
		o.Only = append(o.Only, dir.Name[1:], dir.At[1:])
	}
	if err := os.Mkdir(root, 0o700); err != nil {
		return nil, err
	}
	if _, err := p.image.Extract(ctx, root, o); err != nil {
		return nil, err
	}
	// An image need not have one.
	if err := inOrder(func() error { return os.MkdirAll(etc, 0o755) }, func() error { return p.mapIDs(ctx, root) }); err != nil {
		return nil, err
	}
	inEtc, err := persist.EtcOf(p.data, p.inUse).Compare(etc)
	if err != nil {
		return nil, err
	}
	shared, err := openShared(p.session, p.data, p.info, root)
	if err != nil {
		return nil, err
	}
	inShared, err := shared.Compare()
	return merge.Sorted(inEtc, inShared), err
}
