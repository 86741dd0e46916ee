package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/labels"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/selinux"
	"github.com/osupgrade/osupgrade/pkg/snapshot"
)

// The kernel labels new files only once systemd has loaded the SELinux policy, so init labels its own.

// labelling is what finishLabels needs to know from before init changed the node's state.
type labelling struct {
	image selinux.Source
	last  int
	watch *watch
}

func (b *boot) beginLabels() {
	var err error
	b.labels.last, err = labels.On(b.data).Suspend()
	warn("update the record of SELinux labels", err)
	if !b.root.hasSELinux() {
		return
	}
	if b.labels.image.Contexts == nil {
		b.labels.image, _, _ = b.root.readPolicy() // without it, the node's policy is used
	}
	// If the watch cannot start, finishLabels walks all of the shared directories instead.
	b.labels.watch, _ = startWatch(string(b.data))
}

func (r root) hasSELinux() bool { return selinux.InKernel(string(r)) }

// readPolicy reads the policy in /etc: the image's at first, and the node's once its /etc is mounted.
func (r root) readPolicy() (source selinux.Source, disabled bool, err error) {
	config, err := selinux.ReadConfig(deployment.Opener(os.DirFS(string(r))))
	if err != nil || config.Disabled {
		return source, err == nil, err
	}
	source, err = config.Source()
	return source, errors.Is(err, selinux.ErrNoPolicy), err
}

// loadsPolicy reports whether systemd will load a policy: many kernels have SELinux on systems
// that never use it. Call it once the node's /etc is mounted.
func (b *boot) loadsPolicy() bool {
	if !b.root.hasSELinux() {
		return false
	}
	_, disabled, _ := b.root.readPolicy()
	return !disabled
}

// rebuildPolicy builds the policy again if the merge asks for that. This cannot be left to a unit,
// since the labels depend on it. It lists the command if that has run.
func (b *boot) rebuildPolicy(ctx context.Context) (done []string) {
	due, _ := persist.EtcOf(b.data, b.id).Due() // installRegenerate reports the error
	command := strings.Fields(b.root.withDirectory(merge.RebuildPolicy))
	if !slices.Contains(due, merge.RebuildPolicy) || len(command) == 0 {
		return nil
	}
	logrus.Info("joining this node's SELinux modules and settings with the image's")
	if err := b.run(ctx, command); err != nil {
		warn("rebuild the node's SELinux policy", err)
		return nil
	}
	return []string{merge.RebuildPolicy}
}

// finishLabels labels what this boot has made. Call it after the last step that makes files on a disk.
func (b *boot) finishLabels(ctx context.Context) error {
	if !b.root.hasSELinux() {
		return nil
	}
	l := labels.Boot{Info: b.info, Image: b.labels.image, Last: b.labels.last, Unwatched: true}
	if b.labels.watch != nil {
		made, err := b.labels.watch.end()
		l.Made, l.Unwatched = made, err != nil
	}
	source, disabled, err := b.root.readPolicy()
	if disabled {
		return nil
	} else if err != nil {
		return err
	}
	policy, err := source.Parse()
	if err != nil {
		return err
	}
	l.Node, l.Shared = source, b.shared
	err = errors.Join(b.labelRoot(ctx, policy), b.labelInMemory())
	if b.facts.Degraded == "" {
		if b.root.isAdopted() {
			warn("label what is shared with the old system", b.labelShares(ctx, policy))
		}
		err = errors.Join(err, labels.On(b.data).Label(ctx, l, policy))
	}
	if dir := b.root.path(live.Boot); live.Mounted(dir) {
		warn("label the boot partition", policy.Fill(ctx, selinux.Place{Path: dir, At: "/boot"}, nil))
	}
	return err
}

func (r root) isAdopted() bool { return exists(r.path(live.Machine)) }

// labelInMemory asks systemd to label the tmpfs mounts that init has made, which it would otherwise skip.
func (b *boot) labelInMemory() error {
	dirs := []string{"/tmp", "/mnt", "/media"}
	if b.facts.Degraded != "" {
		dirs = append(dirs, "/etc")
		for _, p := range b.shared {
			dirs = append(dirs, p.At)
		}
	}
	var list strings.Builder
	for _, dir := range dirs {
		var st unix.Statfs_t
		if unix.Statfs(b.root.path(dir), &st) == nil && st.Type == unix.TMPFS_MAGIC {
			list.WriteString(dir + "\n")
		}
	}
	dir := b.root.path("/run/systemd/relabel-extra.d")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(dir+"/osupgrade.relabel", []byte(list.String()), 0o600)
}

// labelRoot sets the labels that the staging could not.
func (b *boot) labelRoot(ctx context.Context, ofNode *selinux.Policy) (err error) {
	if !b.info.LabelsDue(string(b.root)) {
		return nil
	}
	logrus.Info("giving the system's files their SELinux labels")
	policy := ofNode
	if ofImage, err := b.labels.image.Parse(); err == nil && b.labels.image.Contexts != nil {
		policy = ofImage
	}
	if b.root.isAdopted() {
		return deployment.Label(ctx, fmt.Sprintf("%s/%s/%d", b.root.path(live.MachineRoot), layout.AdoptedTrees, b.id), policy)
	}
	// A bind mount that is not recursive shows the image's own /etc and /var, and not the node's.
	root := b.root.path(live.Dir + "/root")
	if err := os.MkdirAll(root, 0o700); err != nil {
		return err
	}
	if err := b.mounter.Mount(string(b.root), root, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.mounter.Unmount(root, 0)) }()
	if err := b.mounter.Mount("", root, "", unix.MS_REMOUNT, ""); err != nil {
		return fmt.Errorf("make the root writable: %w", err)
	}
	defer func() { err = errors.Join(err, b.mounter.Mount("", root, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")) }()
	label := func() error { return deployment.Label(ctx, root, policy) }
	if st := (unix.Statfs_t{}); unix.Statfs(root, &st) == nil && st.Type == unix.BTRFS_SUPER_MAGIC {
		return snapshot.WhileWritable(root, label)
	}
	return label()
}
