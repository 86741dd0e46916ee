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
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// preview refuses what the upgrade would refuse, and writes nothing to the node.
func preview(ctx context.Context, p *pull) (_ api.Result, err error) {
	s, c := p.session, p.candidate
	current := s.Current()
	if s.Runs(c.info) && !p.request.Reinstall {
		return upToDate(current), nil
	}
	if err := checkRecords(s, c.info, p.request); err != nil {
		return api.Result{}, err
	}
	if err := p.preflight(ctx); err != nil {
		return api.Result{}, err
	}
	if err := p.examineOnce(ctx); err != nil {
		return api.Result{}, err
	}
	fetch, err := bytesToFetch(p)
	if err != nil {
		return api.Result{}, err
	}
	logrus.Info("finding what this node would hold back")
	temp, err := scratch.NewDirectory(scratch.Dir(), scratch.Preview)
	if err != nil {
		return api.Result{}, err
	}
	defer func() { err = errors.Join(err, temp.Remove()) }()
	changes, err := wouldChange(ctx, s, c, p.current, p.extractOptions(), filepath.Join(temp.Path, "root"))
	if err != nil {
		return api.Result{}, err
	}
	held := state.HeldBack(changes)
	found := &api.Preview{
		FromVersion: current.Info.Version, FromKernel: current.Info.Kernel, ToKernel: c.info.Kernel,
		KernelArgs: notNil(c.info.KernelArgs), Fetch: fetch, Delta: c.image.HasDelta(),
		Conflicts: notNil(state.Conflicts(held)), HeldBack: notNil(held), InUse: notNil(state.InUse(changes)), Replaces: []int{},
	}
	found.AddedKernelArgs, found.RemovedKernelArgs = diff.OnlyIn(c.info.Args(), current.Info.Args()), diff.OnlyIn(current.Info.Args(), c.info.Args())
	if s.node.Offline() && !p.request.StageOnly {
		namePreArmHooks(s, offlineArming)
	}
	for _, d := range p.displaced {
		found.Replaces = append(found.Replaces, d.Info.ID)
	}
	return api.Result{
		Outcome: api.DryRun, Reason: string(reason.WouldUpgrade), Version: c.info.Version, Image: c.info.Image, Digest: c.info.Digest, Preview: found,
		Message: fmt.Sprintf("would upgrade %s to %s; nothing was changed", current, c.info.Version),
	}, nil
}

// bytesToFetch is what the upgrade would download. The image must just have been examined.
func bytesToFetch(p *pull) (int64, error) {
	s, c := p.session, p.candidate
	if staged, err := alreadyStaged(s, c.info, p.request.Reinstall); staged != nil || err != nil {
		return 0, err
	}
	examinesFirst := s.space.Limits().SharesSpace || worthKeeping(&s.State, p.displaced)
	return c.image.BytesToFetchAsScanned(p.current.data.Spool(), examinesFirst), nil
}

// wouldChange extracts the image's /etc and shared directories below root, and lists
// where the node would differ from them.
func wouldChange(ctx context.Context, s *session, c *candidate, current nodeState, o image.ExtractOptions, root string) ([]api.Change, error) {
	etc := filepath.Join(root, "etc")
	o.Index, o.Only = filepath.Join(root, deployment.Index), []string{"etc", "usr/lib/passwd", "usr/lib/group", "usr/lib/sysusers.d"}
	for _, dir := range c.shared {
		o.Only = append(o.Only, dir.Name[1:], dir.At[1:])
	}
	if err := os.Mkdir(root, 0o700); err != nil {
		return nil, err
	}
	if _, err := c.image.Extract(ctx, root, o); err != nil {
		return nil, err
	}
	// An image need not have an /etc.
	if err := inOrder(func() error { return os.MkdirAll(etc, 0o755) }, func() error { return mapIDs(ctx, s, current, root) }); err != nil {
		return nil, err
	}
	inEtc, err := persist.EtcOf(current.data, current.inUse).Compare(etc)
	if err != nil {
		return nil, err
	}
	shared, err := openShared(s, current.data, c.info, root)
	if err != nil {
		return nil, err
	}
	inShared, err := shared.Compare()
	return merge.Sorted(inEtc, inShared), err
}
