package flow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/persist/etcmerge"
)

// Preview is what an upgrade would change.
type Preview struct {
	FromVersion string   `json:"fromVersion"`
	FromKernel  string   `json:"fromKernel"`
	ToKernel    string   `json:"toKernel"`
	KernelArgs  []string `json:"kernelArgs"`
	// Fetch is the most that the upgrade would download, in bytes.
	Fetch int64 `json:"fetch"`
	// Conflicts lists what both the node and the image changed in /etc.
	Conflicts []string `json:"conflicts"`
	// Replaces lists the deployments that would be given up.
	Replaces []int `json:"replaces"`
}

// preview refuses what the upgrade would refuse, and writes nothing to the node.
func (p *pull) preview(ctx context.Context) (_ Result, err error) {
	current := p.Current()
	if p.upToDate() {
		return result(Unchanged, "up-to-date", current, "the node already has "+describe(current)), nil
	}
	if err := p.admit(); err != nil {
		return Result{}, err
	}
	if err := p.mountData(); err != nil {
		return Result{}, err
	}
	if err := p.preflight(ctx); err != nil {
		return Result{}, err
	}
	scratch, err := os.MkdirTemp(scratchDir(), "osupgrade-preview-")
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	o := p.options()
	preview := &Preview{
		FromVersion: current.Info.Version, FromKernel: current.Info.Kernel, KernelArgs: append([]string{}, p.info.KernelArgs...),
		Fetch: p.image.BytesToFetch(o), Conflicts: []string{}, Replaces: []int{},
	}
	p.scratchSpool = filepath.Join(scratch, "spool")
	// An upgrade would remove the others to make room.
	if err := p.examine(ctx, p.indispensable()); err != nil {
		return Result{}, err
	}
	root := filepath.Join(scratch, "root")
	if err := os.Mkdir(root, 0o700); err != nil {
		return Result{}, err
	}
	o.Spool, o.Only = p.scratchSpool, []string{"etc"}
	if _, err := p.image.Extract(ctx, root, o); err != nil {
		return Result{}, err
	}
	etc := filepath.Join(root, "etc")
	// An image need not have one.
	if err := os.MkdirAll(etc, 0o755); err != nil {
		return Result{}, err
	}
	conflicts, err := etcmerge.Conflicts(p.data.Base(p.inUse), p.data.Etc(p.inUse), etc)
	if err != nil {
		return Result{}, err
	}
	preview.ToKernel, preview.Conflicts = p.info.Kernel, append(preview.Conflicts, conflicts...)
	for _, d := range p.displaced() {
		preview.Replaces = append(preview.Replaces, d.Info.ID)
	}
	return Result{
		Outcome: DryRun, Reason: "would-upgrade", Version: p.info.Version, Image: p.info.Image, Digest: p.info.Digest, Preview: preview,
		Message: fmt.Sprintf("would upgrade %s to %s; nothing was changed", describe(current), p.info.Version),
	}, nil
}

// scratchDir avoids /tmp where it can, since that is memory on a node.
func scratchDir() string {
	if info, err := os.Stat("/var/tmp"); os.Getenv("TMPDIR") == "" && err == nil && info.IsDir() {
		return "/var/tmp"
	}
	return os.TempDir()
}
