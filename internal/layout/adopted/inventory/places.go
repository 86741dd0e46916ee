package inventory

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

var (
	// parents have one directory for each application or purpose.
	parents = strings.Fields(`/ /opt /mnt /media /usr/local /usr/src /var /var/lib /var/spool /var/opt /var/local /var/db`)

	// notPlaces hold nothing that a person would miss: the kernel's files, temporary ones, and what a system records about itself.
	notPlaces = slices.Concat(
		strings.Fields(`/boot /dev /efi /etc /proc /run /sys /tmp /osupgrade /.snapshots /.autorelabel lost+found
			/vmlinuz* /initrd.img*
			/var/cache /var/tmp /var/lock /var/run /var/crash /var/.updated /var/spool/anacron /var/spool/rsyslog /var/db/sudo`),
		below("/var/lib", `AccountsService NetworkManager PackageKit alternatives apport apt aptitude authselect ca-certificates chrony command-not-found
			dbus dhclient dhcp dhcpcd dictionaries-common dkms dnf dpkg emacsen-common fwupd grub initramfs-tools ispell kdump landscape logrotate
			man-db misc mlocate ntp ntpsec os-prober pam plocate plymouth polkit-1 python rpm rpm-state rsyslog selinux sgml-base shells.state
			shim-signed smartmontools sudo systemd tpm ubuntu-advantage ubuntu-release-upgrader ucf udisks2 unattended-upgrades update-manager
			update-notifier upower usbutils vim wicked xml-core zypp`),
		// These are generated from packaged files.
		[]string{"__pycache__", "*.pyc", "*.cache", "*.distrib", ".uuid", "/usr/.updated"},
		below("/usr", `lib/modules/*/modules.* lib/locale lib/sysimage lib/udev/hwdb.bin lib/os-release share/mime share/info/dir
			share/glib-2.0/schemas share/postgresql/*/tsearch_data sbin/policy-rc.d local/bin/osupgrade local/sbin/osupgrade bin/osupgrade`),
	)
)

// IsHousekeeping reports whether a path is one that a system keeps for itself.
func IsHousekeeping(name string) bool { return Matches(name, notPlaces...) }

func below(dir, names string) (paths []string) {
	for name := range strings.FieldsSeq(names) {
		paths = append(paths, dir+"/"+name)
	}
	return paths
}

// Places lists the files and directories outside /etc that hold something that no package brought. Each is one
// application's, such as /var/lib/mysql or /opt/app. It does not enter the paths for which skip is true.
func (s System) Places(ctx context.Context, skip func(name string) bool) ([]api.Portion, error) {
	sizes, own := map[string]api.Portion{}, map[string]bool{}
	err := fs.WalkDir(os.DirFS(s.Root), ".", func(name string, entry fs.DirEntry, err error) error {
		name = path.Join("/", name)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return ignoreMissing(err)
		case name == "/", entry.Type() == fs.ModeSymlink && !s.isOwnTopLink(name):
			return nil
		}
		place := s.PlaceOf(name)
		// Inside an application's directory, any name may be its data.
		mayBeNoPlace := place == name || place == "" || place == "/usr/local/bin" || place == "/usr/local/sbin"
		if skip(name) || mayBeNoPlace && matchesItself(name, notPlaces) || name == "/usr" && len(s.Packages) == 0 {
			return skipEntry(entry)
		}
		if place == "" || entry.IsDir() {
			return nil
		}
		info, err := entry.Info()
		if err == nil && (info.Mode().IsRegular() || name == place) {
			sizes[place] = api.Portion{Path: place, Files: sizes[place].Files + 1, Bytes: sizes[place].Bytes + info.Size()}
			own[place] = own[place] || !s.Packages.Owns(name)
		}
		return ignoreMissing(err)
	})
	var places []api.Portion
	for _, place := range slices.Sorted(maps.Keys(sizes)) {
		if own[place] {
			places = append(places, sizes[place])
		}
	}
	return places, err
}

// PlaceOf gives the place that a path belongs to, or "". In the packages' part of /usr, that is the topmost path that no package owns.
func (s System) PlaceOf(name string) string {
	for at := 0; at < len(name); {
		next := strings.IndexByte(name[at+1:]+"/", '/') + at + 1
		parent, place := name[:max(at, 1)], name[:next]
		switch at = next; {
		case slices.Contains(parents, place), place == "/usr":
		case slices.Contains(parents, parent), !s.Packages.Owns(place):
			return place
		}
	}
	return ""
}

// isOwnTopLink is true of a link such as /data, which the node's read-only root will not have, and false of /bin.
func (s System) isOwnTopLink(name string) bool {
	if path.Dir(name) != "/" {
		return false
	}
	target, _ := os.Readlink(s.path(name))
	return path.Join("/", target) != "/usr"+name
}

func skipEntry(entry fs.DirEntry) error {
	if entry.IsDir() {
		return fs.SkipDir
	}
	return nil
}
