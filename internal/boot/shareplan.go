package boot

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/selinux"
)

// oldFilesystem is a filesystem of an adopted machine, with the parts of it that the node uses.
type oldFilesystem struct {
	fstab.Entry
	// places are to be labelled in this order, since a file keeps the first label that it gets.
	places []selinux.Place
}

// oldFilesystems finds them in the node's fstab. The machine's root, which has no line there, has the Point live.MachineRoot.
func oldFilesystems(mounts []fstab.Entry) (found []oldFilesystem) {
	all := []oldFilesystem{{Entry: fstab.Entry{Point: live.MachineRoot, Type: "auto"}}}
	var binds []fstab.Entry
	for _, m := range mounts {
		switch {
		case !path.IsAbs(m.Point), m.Point == "/", m.Point == "/usr", subpath.Within(m.Point, "/boot", "/efi"):
		case m.Has("bind"), m.Has("rbind"):
			m.Source = path.Clean(m.Source)
			binds = append(binds, m)
		default:
			all = append(all, oldFilesystem{Entry: m})
		}
	}
	// The innermost comes first, in both lists.
	slices.SortStableFunc(all, func(a, b oldFilesystem) int { return cmp.Compare(len(b.Point), len(a.Point)) })
	slices.SortStableFunc(binds, func(a, b fstab.Entry) int { return cmp.Compare(len(b.Source), len(a.Source)) })
	for _, bind := range binds {
		if i := slices.IndexFunc(all, func(f oldFilesystem) bool { return subpath.Within(bind.Source, f.Point) }); i >= 0 && decidesLabels(bind) {
			all[i].places = append(all[i].places, selinux.Place{Path: bind.Source, At: bind.Point})
		}
	}
	for _, f := range all {
		// Of the old system's own filesystems the node uses only what is bound.
		if !subpath.Within(f.Point, live.MachineRoot) {
			f.places = append(f.places, selinux.Place{Path: f.Point, At: f.Point})
		}
		if len(f.places) > 0 && takesLabels(f.Entry) {
			found = append(found, f)
		}
	}
	return found
}

// decidesLabels reports whether files get the labels of the place that they are bound to. They do if /data/home
// is bound to /home. They do not if /home is bound to /export/home, since sshd could then not read the keys.
func decidesLabels(bind fstab.Entry) bool {
	source := strings.TrimPrefix(bind.Source, live.MachineRoot)
	return source == bind.Point || !subpath.Within(source, "/home", "/root")
}

func takesLabels(m fstab.Entry) bool {
	return slices.Contains([]string{"auto", "ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "jfs", "zfs"}, m.Type) &&
		!m.Has("ro") && !hasOptionValue(m, "context")
}

func hasOptionValue(m fstab.Entry, name string) bool {
	return strings.Contains(","+m.Options, ","+name+"=")
}

// waitingTarget gives the target that is to wait for the filesystem's labels, or "" for none.
// The boot waits for an optional filesystem only at the first labelling, since its device may be absent for good.
func (f oldFilesystem) waitingTarget(first bool) string {
	isOptional := f.Has("nofail") || f.Has("noauto") || f.Has("x-systemd.automount")
	// Such a mount may come after a service, which itself comes after the target.
	isLate := hasOptionValue(f.Entry, "x-systemd.requires") || hasOptionValue(f.Entry, "x-systemd.after")
	switch {
	case isOptional && (!first || isLate), f.Has("noauto") && !f.Has("x-systemd.automount"):
		return ""
	case f.Has("_netdev"):
		return "remote-fs.target"
	}
	return "local-fs.target"
}
