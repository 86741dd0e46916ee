package flow

import (
	"context"
	"fmt"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// destination is the slot or the pool that an image is to be written to.
type destination struct {
	layout Layout
	size   int64
}

func (p *pull) destination() destination {
	if p.planned != nil {
		return *p.planned
	}
	_, size := p.store.Room()
	return destination{p.layout(), size}
}

// fits fails unless the image's files and ours fit beside the deployments that stay.
func (p *pull) fits(ctx context.Context, tree *unpack.Scanned, files footprint.Files, staying []*state.Deployment) error {
	ours, err := p.info.Additions(tree, deployment.Parts{Manifest: p.image.Manifest(), Config: p.image.Config()})
	if err != nil {
		return err
	}
	binary, err := deployment.OwnBinary(ctx)
	if err != nil {
		return err
	}
	fit, err := p.fitBeside(staying)
	if err != nil {
		return err
	}
	files = append(files, ours...)
	if err = fit(append(files, binary)); err == nil {
		return nil
	}
	// This may read a layer again, so it is asked only when it matters.
	if has, readErr := deployment.HasBinary(tree); readErr != nil {
		return readErr
	} else if has {
		err = fit(files)
	}
	if err != nil {
		return p.tooSmall(err)
	}
	return nil
}

// fitBeside gives the destination's test of whether a tree fits.
func (p *pull) fitBeside(staying []*state.Deployment) (func(footprint.Files) error, error) {
	to := p.destination()
	if to.layout == AB {
		return func(files footprint.Files) error { return footprint.FitSlot(to.size, files) }, nil
	}
	var trees []footprint.Files
	for _, d := range staying {
		root, err := p.store.Root(d.Place)
		if err != nil {
			return nil, err
		}
		files, err := deployment.Files(root)
		if err != nil {
			return nil, fmt.Errorf("measure %s: %w", describe(d), err)
		}
		trees = append(trees, files)
	}
	return func(files footprint.Files) error {
		if p.Reinstall {
			files = files.Unshared()
		}
		return footprint.FitPool(to.size, append(trees, files)...)
	}, nil
}

func (p *pull) tooSmall(why error) error {
	to, where := p.destination(), "slot"
	if to.layout == Snapshots {
		where = "pool"
	}
	return fault.Failed.Errorf("no-space", "%s does not fit the %s of %s: %w; shrink the image, or install with a larger --slot-size",
		p.info.Image, where, text.Bytes(to.size), why)
}
