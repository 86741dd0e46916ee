package node

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// LocalChanges lists what the node has changed in /etc, and of the image's paths
// in the shared directories. What it holds back is among that.
func (n *Node) LocalChanges(ctx context.Context) ([]api.Change, error) {
	d, err := n.LocalDiff(ctx, nil)
	return d.Changes, err
}

// LocalDiff is LocalChanges at and below some absolute paths, with both versions of each file.
// With no path it lists all changes, and no texts.
func (n *Node) LocalDiff(ctx context.Context, paths []string) (api.LocalDiff, error) {
	return n.flow.LocalDiff(ctx, paths)
}

// RestoreOptions say which side Restore takes.
type RestoreOptions struct {
	// KeepMine changes no file, and stops listing it as held back until the image's changes again.
	KeepMine bool
	// Rights takes only the image's owner and permissions.
	Rights bool
	// DryRun lists what would be done.
	DryRun bool
	// Yes allows it to replace an application's data.
	Yes bool
}

// Restore takes the image's version of what the node has changed or deleted at or below the paths,
// which are absolute. What only the node has stays. It changes all or nothing, and sets the node's versions aside.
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

// UndoOptions are those of UndoRestore.
type UndoOptions struct {
	// DryRun lists what would be put back.
	DryRun bool
}

// UndoRestore puts back what was set aside. It takes one name from Status, or absolute paths, or nothing for the newest.
func (n *Node) UndoRestore(ctx context.Context, nameOrPaths []string, o UndoOptions) (api.Result, error) {
	return n.flow.UndoRestore(ctx, nameOrPaths, o.DryRun)
}

// DropOptions are those of Drop.
type DropOptions struct {
	// Yes allows the deletion. Without it, the error lists what would be lost.
	Yes bool
}

// Drop deletes something that Status lists as set aside.
func (n *Node) Drop(ctx context.Context, name string, o DropOptions) (api.Result, error) {
	return n.flow.Drop(ctx, name, o.Yes)
}
