package reset

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/internal/files"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/persist/seed"
	"github.com/osupgrade/osupgrade/internal/persist/shareddir"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// build makes a fresh state from the tree at root and from what the request keeps of the old state, and flushes it.
func build(fresh, old persist.Dir, info deployment.Info, root string, request state.Reset) error {
	imageEtc := filepath.Join(root, "etc")
	if err := merge.RemoveAll(string(fresh)); err != nil {
		return err
	}
	if err := etcdir.On(fresh).Start(info.ID, imageEtc, func(string) error { return nil }); err != nil {
		return err
	}
	if err := seed.On(old).Restore(fresh.Deployment(info.ID), imageEtc, request.Reseed); err != nil {
		return err
	}
	shared, err := shareddir.Open(fresh, info, root, nil)
	if err != nil {
		return err
	}
	if _, err := shared.Merge(); err != nil {
		return err
	}
	var toMove []string
	for _, name := range request.Keep {
		if slices.Contains(request.Reseed, name) {
			continue
		}
		if isPlaceholder, err := copyKept(fresh, old, info.ID, name); err != nil {
			return err
		} else if isPlaceholder {
			toMove = append(toMove, name)
		}
	}
	if err := planSwap(fresh, old, toMove); err != nil {
		return err
	}
	return old.Sync()
}

// copyKept copies a path that the reset keeps. A directory outside /etc may be too large to
// copy, so the fresh state only gets an empty placeholder, and the swap moves the directory.
func copyKept(fresh, old persist.Dir, id int, name string) (isPlaceholder bool, err error) {
	info, err := persist.NodeFiles{Data: old, Deployment: id}.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil // it has been deleted since the request
	} else if err != nil {
		return false, err
	}
	switch {
	case subpath.Within(name, "/etc"):
		// Remove the image's version first, or files that the node has deleted in there would come back.
		dir := string(fresh.Deployment(id))
		if err := files.Below(dir, name[1:], beneath.Dir.RemoveAll); err != nil && !files.IsUnreachable(err) {
			return false, err
		}
		return false, merge.Transplant(dir, string(old.Deployment(id)), name[1:])
	case info.IsDir():
		return true, merge.TransplantEmpty(fresh.Path(persist.SharedDirs), old.Path(persist.SharedDirs), name[1:])
	}
	return false, merge.Transplant(fresh.Path(persist.SharedDirs), old.Path(persist.SharedDirs), name[1:])
}
