package boot

import (
	"context"
	"fmt"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/accounts"
	"github.com/osupgrade/osupgrade/internal/persist/aside"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/persist/shareddir"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// mountState gives the system its /etc and its shared directories.
func (b *boot) mountState(ctx context.Context) error {
	if err := b.disk.Mount(ctx, b.root.path(live.Boot), string(b.data)); err != nil {
		return err
	}
	return b.bindState(ctx)
}

// degrade keeps the node reachable, with its state in memory.
func (b *boot) degrade(ctx context.Context, cause error) {
	logrus.Errorf("running DEGRADED, with /etc and /var in memory: %v", cause)
	b.facts.Degraded = cause.Error()
	if live.Mounted(string(b.data)) {
		warn("unmount the data partition", b.mounter.Unmount(string(b.data), unix.MNT_DETACH))
	}
	if err := b.mounter.Mount("tmpfs", string(b.data), "tmpfs", 0, "mode=700"); err != nil {
		logrus.Error(err)
		return
	}
	warn("make the state in memory", b.bindState(ctx))
}

// bindState merges everything before it mounts anything, since the mounts hide the
// image's own directories.
func (b *boot) bindState(ctx context.Context) error {
	b.beginLabels()
	if b.facts.Degraded == "" {
		if err := b.chooseState(ctx); err != nil {
			return fmt.Errorf("go back to the state from before the reset: %w", err)
		}
	}
	warn("finish a restore that was interrupted", aside.On(b.data).FinishRestore())
	inEtc, err := b.prepareEtc()
	if err != nil {
		return err
	}
	b.ensureIdentity()
	// The copies come before the merge, which then counts them as the node's own data.
	if err := b.carryData(ctx); err != nil && b.trial {
		return err
	} else if err != nil {
		logrus.Warn(err)
		b.facts.Unmerged = err.Error()
	}
	info := b.info
	if b.facts.Degraded != "" {
		info.Defaults = 0 // leave /opt and /usr/local in the image, rather than copy them into memory
	}
	if err := b.mergeShared(ctx, info, inEtc); err != nil {
		// The partition may only be full. A good deployment then keeps using it, and does not run degraded.
		if err = fmt.Errorf("bring the shared directories to this image: %w", err); b.trial {
			return err
		}
		logrus.Warn(err)
		b.facts.Unmerged = err.Error()
		// If /opt did not fit, try again with only /var, /home, /root and /srv.
		if !exists(b.data.State("/var")) {
			warn("make the standard directories", b.mergeShared(ctx, deployment.Info{ID: b.id, Init: b.info.Init}, inEtc))
		}
	}
	if held := state.HeldBack(b.changes); len(held) > 0 {
		logrus.Infof("this node's version stays at %d paths that the image has changed: see osupgrade diff --local", len(held))
	}
	return b.bindAll()
}

// prepareEtc returns the node's changes if it has merged them.
func (b *boot) prepareEtc() ([]api.Change, error) {
	if b.data.HasEtc(b.info.Parent) {
		// The parent may never have booted, and a fallback must be the same machine.
		_, err := merge.EnsureMachineID(b.data.Etc(b.info.Parent))
		warn("make the parent's machine id", err)
	}
	if b.trial && b.info.HasNodeIDs() && !b.data.HasEtc(b.id) {
		if err := accounts.On(b.data).CheckIDs(b.info.Parent, string(b.root)); err != nil {
			return nil, err
		}
	}
	changes, err := etcdir.On(b.data).Ensure(b.id, b.info.Parent, b.root.path("/etc"), persist.Boot(b.root.path(live.Boot)))
	if err != nil {
		return nil, err
	}
	carried, err := etcdir.On(b.data).TakeOver(b.id, b.root.path("/etc"))
	warn("carry the later changes to /etc back to this deployment", err)
	warn("note which /etc is in use", etcdir.On(b.data).Booted(b.id))
	return append(changes, carried...), nil
}

// mergeShared brings the shared directories to this image, if another image booted last.
func (b *boot) mergeShared(ctx context.Context, info deployment.Info, inEtc []api.Change) error {
	if unrecorded, _ := shareddir.Unrecorded(b.data); len(unrecorded) > 0 {
		warn("record which files of the shared directories came from earlier images", b.node.RecordOrigins(ctx))
	}
	c, _ := config.Load(config.Source{Etc: b.data.Etc(b.id)}) // a health check reports the error
	shared, err := shareddir.Open(b.data, info, string(b.root), c.Follow)
	if err != nil || shared.Merged() {
		return err
	}
	inShared, err := shared.Merge()
	if err != nil {
		return err
	}
	if etc := persist.EtcOf(b.data, b.id); inEtc == nil {
		inEtc, err = etc.Compare(etc.Image)
		warn("list the node's changes to /etc", err)
	}
	b.changes = append(append([]api.Change{}, inEtc...), inShared...)
	return nil
}
