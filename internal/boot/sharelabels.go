package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/selinux"
	"github.com/osupgrade/osupgrade/internal/state"
)

// An old system with no SELinux leaves files with no labels in what an adopted node shares with it. Init labels
// those on the machine's root. Any other filesystem may need LVM, a key or the network, so a unit labels it
// once systemd has mounted it.

// labelName is the name under which this program labels the filesystem that is mounted at its argument.
const labelName = "osupgrade-label"

// The unit's instance is the escaped mount point.
const labelUnit = `[Unit]
Description=Give the old system's files in %%f their SELinux labels
DefaultDependencies=no
Requires=%%i.mount
After=%%i.mount
Before=%s

[Service]
Type=oneshot
ExecStart=@` + self + " " + labelName + ` %%f
`

// shareLabeller labels each place once.
type shareLabeller struct {
	root   root
	mounts []fstab.Entry
	// done is a directory with a file for each place that is labelled.
	done string
}

func newShareLabeller(r root) shareLabeller {
	files := os.DirFS(string(r))
	l := shareLabeller{root: r, mounts: judge.FilesOf(files).Fstab(), done: persist.Dir(r.path(live.Data)).Path(persist.Labels, "shares")}
	for i, m := range l.mounts {
		// systemd names a mount's unit after where the links lead, such as /var/home.
		if resolved, _, err := judge.Resolve(files, m.Point); err == nil && filepath.IsAbs(m.Point) {
			l.mounts[i].Point = filepath.Join("/", resolved)
		}
	}
	return l
}

// labelShares labels what it can reach, and writes a unit for each other filesystem that is due.
func (b *boot) labelShares(ctx context.Context, policy *selinux.Policy) (err error) {
	l := newShareLabeller(b.root)
	// A system without SELinux, such as the old one before another adoption, may have made files since the last time.
	first := b.labels.last == 0 || b.info.Parent == state.OldID && b.labels.last < b.id
	if first {
		err = os.RemoveAll(l.done)
	}
	for _, f := range oldFilesystems(l.mounts) {
		if f.Point == live.MachineRoot {
			err = errors.Join(err, l.label(ctx, f, policy))
		} else if len(l.due(f)) > 0 {
			err = errors.Join(err, l.addUnit(f, f.waitingTarget(first)))
		}
	}
	return err
}

// addUnit has the mount start the unit. The target, and the binds out of the filesystem, wait for it.
func (l shareLabeller) addUnit(f oldFilesystem, target string) error {
	before := []string{target}
	for _, place := range f.places {
		if place.At != f.Point {
			before = append(before, unit.UnitNamePathEscape(place.At)+".mount")
		}
	}
	instance := unit.UnitNamePathEscape(f.Point)
	name := labelName + "@" + instance + ".service"
	err := l.root.addUnit(name, fmt.Sprintf(labelUnit, strings.Join(before, " ")), instance+".mount")
	if target != "" && f.Has("x-systemd.automount") {
		// Otherwise the first login would mount it, and not wait.
		err = errors.Join(err, l.root.enableUnit("../"+name, target))
	}
	return err
}

// labelMounted is the work of the unit for one mount point.
func (r root) labelMounted(ctx context.Context, point string) error {
	source, _, err := r.readPolicy()
	if err != nil {
		return err
	}
	policy, err := source.Parse()
	if err != nil {
		return err
	}
	l := newShareLabeller(r)
	for _, f := range oldFilesystems(l.mounts) {
		if f.Point == point {
			return l.label(ctx, f, policy)
		}
	}
	return nil
}

// mark gives the file that says that a place is labelled, and its content. Another disk at the same place is due again.
func (l shareLabeller) mark(f oldFilesystem, place selinux.Place) (name, content string) {
	return filepath.Join(l.done, unit.UnitNamePathEscape(place.At)), f.Source + " " + place.Path + "\n"
}

func (l shareLabeller) due(f oldFilesystem) []selinux.Place {
	return slices.DeleteFunc(slices.Clone(f.places), func(place selinux.Place) bool {
		name, want := l.mark(f, place)
		got, _ := os.ReadFile(name) // to label again does no harm
		return string(got) == want
	})
}

func (l shareLabeller) label(ctx context.Context, f oldFilesystem, policy *selinux.Policy) (failed error) {
	for _, place := range l.due(f) {
		logrus.Infof("giving the old system's files in %s their SELinux labels", place.At)
		name, content := l.mark(f, place)
		err := l.fill(ctx, place, policy)
		if err == nil {
			// The labels must be on the disk before the mark is.
			err = errors.Join(record.SyncFS(l.root.path(f.Point)), os.MkdirAll(l.done, 0o700))
		}
		if err == nil {
			err = record.WriteFile(name, []byte(content), 0o600)
		}
		failed = errors.Join(failed, err)
	}
	return failed
}

// fill stays out of other mounts, and out of read-only btrfs snapshots.
func (l shareLabeller) fill(ctx context.Context, place selinux.Place, policy *selinux.Policy) error {
	return policy.Fill(ctx, selinux.Place{Path: l.root.path(place.Path), At: place.At}, func(at string) bool {
		dir := filepath.Join(place.Path, strings.TrimPrefix(at, place.At))
		isMount := dir != place.Path && slices.ContainsFunc(l.mounts, func(m fstab.Entry) bool { return m.Point == dir })
		return !isMount && !errors.Is(unix.Access(l.root.path(dir), unix.W_OK), unix.EROFS)
	})
}
