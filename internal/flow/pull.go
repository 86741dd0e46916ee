package flow

import (
	"context"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/room"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// pull is a candidate on its way into the store of a node that exists. stage.go has
// the order of its steps. A dry run takes only those that write nothing.
type pull struct {
	session   *session
	candidate *candidate
	request   Request
	fetch     fetching
	// current is the state that the new deployment takes over.
	current nodeState
	report  *stagingReport

	// displaced lists the deployments that must go before the new one fits. preflight finds them.
	displaced []*state.Deployment
	// files is what the deployment will hold. It is nil until the image has been examined.
	files footprint.Files
}

// nodeState is a node's data partition, and the deployment whose /etc is in use.
type nodeState struct {
	data  persist.Dir
	inUse int
}

// newPull keeps the downloads in the node's spool, unless the request is a dry run.
func newPull(s *session, c *candidate, request Request) (*pull, error) {
	data, err := s.openData()
	if err != nil {
		return nil, err
	}
	fetch := fetching{gentle: request.Gentle, dryRun: request.DryRun, reinstall: request.Reinstall}
	if !request.DryRun {
		fetch.spool = data.Spool()
	}
	return &pull{session: s, candidate: c, request: request, fetch: fetch, current: nodeState{data, s.InUse().Info.ID}, report: new(stagingReport)}, nil
}

// checks lists all that the image's tree must pass, whether it was scanned or written.
func (p *pull) checks() []treeCheck {
	s, c := p.session, p.candidate
	return slices.Concat(
		[]treeCheck{accountsFit(p.current)},
		suitsNode(s, c, p.current.inUse, p.request.AllowDowngrade),
		[]treeCheck{roomOnData(c, p.current, func() []int { return retiredAfter(&s.State, p.displaced) })},
	)
}

// preparations lists what is done to the written tree before it is sealed.
func (p *pull) preparations() []preparation {
	return []preparation{giveNodeIDs(p.session, &p.candidate.info, p.current)}
}

// extractOptions takes what it can from the deployments that stay.
func (p *pull) extractOptions() image.ExtractOptions {
	return p.fetch.optionsOn(p.session, p.candidate, p.displaced)
}

// preflight refuses what can be seen without reading the layers to their end.
func (p *pull) preflight(ctx context.Context) (err error) {
	s, c := p.session, p.candidate
	if p.displaced, err = s.Displaced(s.space.Limits().Capacity); err != nil {
		return err
	}
	c.findDeltas(ctx, localTrees(s, c.info.Parent, p.displaced))
	if err := c.image.Preflight(ctx, p.extractOptions()); err != nil {
		return err
	}
	// If the spool shares its space with the store, the download alone might fill that.
	if s.space.Limits().SharesSpace && !p.request.DryRun {
		if err := fitDownload(s.space, c.image.BytesToFetch(p.extractOptions()), s.Deployments); err != nil {
			return err
		}
	}
	return fault.Failed.Wrap(reason.DataFull, room.Check(p.current.data))
}

// examineOnce reads the whole image, checks it and measures it, and writes nothing to the store.
// It fails if the image would not fit even with every expendable deployment removed.
func (p *pull) examineOnce(ctx context.Context) (err error) {
	if p.files != nil {
		return nil
	}
	p.report.enter(api.StepReading)
	e := examination{checks: p.checks(), space: p.session.space, staying: p.session.Indispensable(), reinstall: p.request.Reinstall}
	p.files, err = e.run(ctx, p.candidate, p.extractOptions())
	return err
}

// write makes the deployment. It lists the checks anew, since a deployment that they refer to may have been removed.
func (p *pull) write(ctx context.Context) (written, error) {
	w := writer{candidate: p.candidate, fetch: p.fetch, checks: p.checks(), preparations: p.preparations(), report: p.report}
	return w.write(ctx, p.session, p.current.data)
}
