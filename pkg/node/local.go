package node

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// LocalChanges lists what the node has changed in /etc, and which of the image's paths it has changed in the
// shared directories. That includes the paths that are held back.
func (n *Node) LocalChanges(ctx context.Context) ([]api.Change, error) {
	d, err := n.LocalDiff(ctx, nil)
	return d.Changes, err
}

// LocalDiff lists the changes at and below some absolute paths, with both versions of each file. With no path it
// lists all changes, without their contents.
func (n *Node) LocalDiff(ctx context.Context, paths []string) (api.LocalDiff, error) {
	return n.flow.LocalDiff(ctx, paths)
}

// RestoreOptions say which side Restore takes.
type RestoreOptions struct {
	// KeepMine changes no file. It stops listing the file as held back until the image's version changes again.
	KeepMine bool
	// Rights takes only the image's owner and permissions.
	Rights bool
	// DryRun lists what would be done.
	DryRun bool
	// Yes allows it to replace an application's data.
	Yes bool
}

// Restore replaces what the node has changed or deleted, at or below the absolute paths, with the image's version.
// Files that only the node has are kept. It changes everything or nothing, and sets the node's versions aside.
func (n *Node) Restore(ctx context.Context, paths []string, o RestoreOptions) (api.Result, error) {
	how := flow.Restoring{DryRun: o.DryRun, Applications: o.Yes}
	switch {
	case o.KeepMine && o.Rights:
		return api.Result{}, fault.Usage.Errorf(reason.Usage, "KeepMine and Rights exclude each other")
	case o.KeepMine:
		how.Take = merge.TakeMine
	case o.Rights:
		how.Take = merge.TakeRights
	}
	return n.flow.Restore(ctx, paths, how)
}

// UndoOptions change what UndoRestore does.
type UndoOptions struct {
	// DryRun lists what would be put back.
	DryRun bool
}

// UndoRestore puts back what was set aside. It takes one name from Status, or absolute paths. With neither, it
// puts back the newest.
func (n *Node) UndoRestore(ctx context.Context, nameOrPaths []string, o UndoOptions) (api.Result, error) {
	return n.flow.UndoRestore(ctx, nameOrPaths, o.DryRun)
}

// DropOptions change what Drop does.
type DropOptions struct {
	// Yes allows the deletion. Without it, the error lists what would be lost.
	Yes bool
}

// Drop deletes something that Status lists as set aside.
func (n *Node) Drop(ctx context.Context, name string, o DropOptions) (api.Result, error) {
	return n.flow.Drop(ctx, name, o.Yes)
}
