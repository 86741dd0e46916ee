package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/persist/etcmerge"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// preview refuses what the upgrade would refuse, and writes nothing to the node.
func (p *pull) preview(ctx context.Context) (_ api.Result, err error) {
	current := p.Current()
	if p.Runs(p.info) && !p.Reinstall {
		return upToDate(current), nil
	}
	if err := p.checkRecords(); err != nil {
		return api.Result{}, err
	}
	if err := p.preflight(ctx); err != nil {
		return api.Result{}, err
	}
	scratch, err := os.MkdirTemp(scratchDir(), "osupgrade-preview-")
	if err != nil {
		return api.Result{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	fetch := p.image.BytesToFetch(p.options())
	p.spool = filepath.Join(scratch, "spool")
	if err := p.examine(ctx); err != nil {
		return api.Result{}, err
	}
	conflicts, err := p.conflicts(ctx, filepath.Join(scratch, "root"))
	if err != nil {
		return api.Result{}, err
	}
	preview := &api.Preview{
		FromVersion: current.Info.Version, FromKernel: current.Info.Kernel, ToKernel: p.info.Kernel,
		KernelArgs: notNil(p.info.KernelArgs), Fetch: fetch, Conflicts: notNil(conflicts), Replaces: []int{},
	}
	for _, d := range p.displaced {
		preview.Replaces = append(preview.Replaces, d.Info.ID)
	}
	return api.Result{
		Outcome: api.DryRun, Reason: "would-upgrade", Version: p.info.Version, Image: p.info.Image, Digest: p.info.Digest, Preview: preview,
		Message: fmt.Sprintf("would upgrade %s to %s; nothing was changed", current, p.info.Version),
	}, nil
}

// conflicts extracts the image's /etc below root, and lists what the node has changed too.
func (p *pull) conflicts(ctx context.Context, root string) ([]string, error) {
	o, etc := p.options(), filepath.Join(root, "etc")
	o.Only = []string{"etc"}
	if err := os.Mkdir(root, 0o700); err != nil {
		return nil, err
	}
	if _, err := p.image.Extract(ctx, root, o); err != nil {
		return nil, err
	}
	// An image need not have one.
	if err := os.MkdirAll(etc, 0o755); err != nil {
		return nil, err
	}
	return etcmerge.Conflicts(p.data.Base(p.inUse), p.data.Etc(p.inUse), etc)
}

// scratchDir avoids /tmp where it can, since that is memory on a node.
func scratchDir() string {
	if info, err := os.Stat("/var/tmp"); os.Getenv("TMPDIR") == "" && err == nil && info.IsDir() {
		return "/var/tmp"
	}
	return os.TempDir()
}
