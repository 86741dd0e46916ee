package flow

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/persist/room"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/unpack"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// imageTree is an image's files, whether scanned in memory or written to the store.
type imageTree struct {
	system *image.System
	files  fs.FS
	// etc is the space that a copy of its /etc takes.
	etc footprint.Files
}

// treeCheck refuses a tree that might boot, but not on this node.
type treeCheck func(imageTree) error

// checkTree completes the candidate's description from the tree, and returns the first check's error.
func checkTree(c *candidate, tree imageTree, checks []treeCheck) error {
	if err := c.takeTree(tree.system, tree.files); err != nil {
		return err
	}
	for _, check := range checks {
		if err := check(tree); err != nil {
			return err
		}
	}
	return nil
}

// checkWritten is checkTree for the tree at root.
func checkWritten(c *candidate, root string, checks []treeCheck) (*image.System, error) {
	system, err := c.image.Judge(root)
	if err != nil {
		return nil, err
	}
	etc, err := footprint.Read(filepath.Join(root, "etc"))
	if err != nil {
		return nil, err
	}
	return system, checkTree(c, imageTree{system, os.DirFS(root), etc.CopyOf(".")}, checks)
}

// examination checks and measures an image without writing it.
type examination struct {
	checks []treeCheck
	// The image must fit in space, beside the deployments that are staying.
	space     layout.Space
	staying   []*state.Deployment
	reinstall bool
}

// run reads the whole image, and returns the files that its deployment would hold.
func (e examination) run(ctx context.Context, c *candidate, o image.ExtractOptions) (files footprint.Files, err error) {
	err = c.scan(ctx, o, func(system *image.System, scanned *unpack.Scanned) (err error) {
		shipped := scanned.Files(deployment.Index)
		if err := checkTree(c, imageTree{system, scanned, shipped.CopyOf("etc")}, e.checks); err != nil {
			return err
		}
		if files, err = c.withOurs(ctx, system, scanned, shipped, e.reinstall); err != nil {
			return err
		}
		tooLarge := e.space.Fit(files, state.Places(e.staying))
		if tooLarge == nil {
			return nil
		}
		// The last file is our copy of osupgrade, which is not needed if the image has its own.
		// Finding that out may read a layer again, so it is only done when it matters.
		if has, err := c.info.HasBinary(scanned); err != nil || !has {
			return cmp.Or(err, tooLarge)
		}
		files = files[:len(files)-1]
		return e.space.Fit(files, state.Places(e.staying))
	})
	return files, err
}

// fitDownload fails unless a download of that size fits beside the deployments.
func fitDownload(space layout.Space, size int64, deployments []*state.Deployment) error {
	if size == 0 {
		return nil
	}
	return space.Fit(footprint.Files{{Path: "download", Type: fileindex.File, Size: size}}, state.Places(deployments))
}

// roomOnData checks that the data partition has space for the image's first boot.
// retired lists the deployments whose /etc will be deleted before that.
func roomOnData(c *candidate, current nodeState, retired func() []int) treeCheck {
	return func(tree imageTree) error {
		shared, err := room.NewShared(current.data, tree.files, c.shared)
		if err != nil {
			return err
		}
		return room.CheckForImage(current.data, tree.etc, shared, current.inUse, retired())
	}
}

// retiredAfter lists the deployments that will be retired once those that are displaced have been removed.
func retiredAfter(s *state.State, displaced []*state.Deployment) []int {
	retired := slices.Clone(s.Retired)
	for _, d := range displaced {
		if s.Find(d.Info.ID) != nil && s.Superseded(d) {
			retired = append(retired, d.Info.ID)
		}
	}
	return retired
}
