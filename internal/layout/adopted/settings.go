package adopted

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/host/network"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/inventory"
)

// rewritten are the files that the node gets line by line.
var rewritten = []string{"/etc/fstab", "/etc/passwd", "/etc/shadow", "/etc/group", "/etc/gshadow", "/etc/subuid", "/etc/subgid"}

// takeSettings decides which of the machine's changes to /etc the node gets.
func (s *Survey) takeSettings(image fs.FS) {
	from, to := distributionOf(s.old), distributionOf(judge.FilesOf(image))
	sameFamily := from.is(to) && len(s.system.Packages) > 0
	s.takeExactly(image)
	s.takeRelocated(from, to, image)
	var links []inventory.Setting
	for _, c := range s.settings {
		switch inImage := exists(image, c.Path); {
		case slices.Contains(rewritten, c.Path), c.Kind != inventory.Deleted && s.reachesNode(c.Path), subpath.Within(c.Path, s.exact...):
		case s.isUnitLink(c):
			links = append(links, c)
		case c.Kind == inventory.Scripted && inImage, c.Kind == inventory.Deleted && !inImage:
		case subpath.Within(c.Path, slices.Concat(s.leftPaths, network.Settings)...), inventory.Matches(c.Path, oldSystemsOwn...), !sameFamily && !s.isPortable(c, image):
			if c.Kind != inventory.Scripted {
				s.leftSettings = append(s.leftSettings, c.Path)
			}
		case c.Kind == inventory.Deleted:
			s.deleted = append(s.deleted, c.Path)
		default:
			s.carry(c.Path)
		}
	}
	if sameFamily {
		s.takeDisabledLinks(image)
		s.takeRestrictions(image)
	}
	s.takeUnitLinks(links, image)
}

// exists does not follow a link at the end of the path.
func exists(root fs.FS, name string) bool {
	dir, _, err := judge.Resolve(root, path.Dir(name))
	if err == nil {
		_, err = fs.Lstat(root, path.Join(dir, path.Base(name)))
	}
	return err == nil
}

// isPortable reports whether a setting means the same under another distribution. That is also true of
// the settings of software that no package installed.
func (s *Survey) isPortable(c inventory.Setting, image fs.FS) bool {
	top := topInEtc(c.Path)
	return c.Kind != inventory.Deleted && inventory.Matches(c.Path, portable...) || c.Kind == inventory.Added && !s.system.Packages.Owns(top) && !exists(image, top)
}

// topInEtc gives /etc/nginx for any path at or below it.
func topInEtc(name string) string {
	top, _, _ := strings.Cut(strings.TrimPrefix(name, "/etc/"), "/")
	return "/etc/" + top
}

// takeExactly deletes what only the image has in the directories of /etc that --carry has named.
func (s *Survey) takeExactly(image fs.FS) {
	old := os.DirFS(s.RootDir)
	for _, top := range s.exact {
		if info, err := fs.Lstat(image, top[1:]); err != nil || !info.IsDir() {
			continue
		}
		_ = fs.WalkDir(image, top[1:], func(name string, entry fs.DirEntry, _ error) error { // the tree is in memory
			if !exists(old, name) && !subpath.Within("/"+name, s.deleted...) {
				s.deleted = append(s.deleted, "/"+name)
			}
			return nil
		})
	}
}

// takeDisabledLinks deletes the links in directories such as sites-enabled that the machine had removed. No package owns
// such a link, so only the packaged file that it leads to shows that the machine could have had it.
func (s *Survey) takeDisabledLinks(image fs.FS) {
	links, _ := fs.Glob(image, "etc/*/*-enabled/*")
	for _, link := range links {
		target, _, err := judge.Resolve(image, link)
		if err == nil && target != link && s.system.Packages.Owns("/"+target) && s.old.Has(path.Dir(link)) && !exists(os.DirFS(s.RootDir), link) {
			s.deleted = appendNew(s.deleted, "/"+link)
		}
	}
}

// takeRestrictions keeps a path of the image as closed as it is on the machine. No package database records a chmod.
func (s *Survey) takeRestrictions(image fs.FS) {
	_ = fs.WalkDir(image, "etc", func(name string, entry fs.DirEntry, err error) error { // the tree is in memory
		if name = "/" + name; err != nil || name == "/etc" || subpath.Within(name, s.leftPaths...) {
			return nil
		}
		ours, oursErr := entry.Info()
		theirs, theirsErr := os.Lstat(filepath.Join(s.RootDir, name))
		if oursErr == nil && theirsErr == nil && ours.Mode().Type() == theirs.Mode().Type() && ours.Mode().Perm()&^theirs.Mode().Perm() != 0 {
			s.restricted = append(s.restricted, name)
		}
		return nil
	})
}

// takeRelocated carries what has the same meaning in the image, but may have another path there.
func (s *Survey) takeRelocated(from, to distribution, image fs.FS) {
	for _, d := range distributions {
		for _, name := range s.ownFilesIn(d.crontabs) {
			s.carryTo(path.Join(cmp.Or(to.crontabs, d.crontabs), path.Base(name)), name)
		}
	}
	isOwn := func(name string) bool {
		return slices.ContainsFunc(s.settings, func(c inventory.Setting) bool {
			return c.Path == name && (c.Kind == inventory.Added || c.Kind == inventory.Edited)
		})
	}
	// Debian 13 reads sysctl.conf no longer.
	if dropIn := "/etc/sysctl.d/99-sysctl.conf"; isOwn("/etc/sysctl.conf") && !exists(image, dropIn) {
		s.carryTo(dropIn, "/etc/sysctl.conf")
	}
	if from.is(to) {
		return
	}
	if to.nftables != "" && isOwn(from.nftables) {
		s.carryTo(to.nftables, from.nftables)
	}
	if to.authorities != "" {
		for _, name := range s.ownFilesIn(from.authorities) {
			// Debian reads only the files that have this ending.
			s.carryTo(path.Join(to.authorities, strings.TrimSuffix(path.Base(name), ".crt")+".crt"), name)
		}
	}
}

// ownFilesIn lists the regular files in a directory that no package owns.
func (s *Survey) ownFilesIn(dir string) (names []string) {
	if dir == "" {
		return nil
	}
	entries, _ := os.ReadDir(filepath.Join(s.RootDir, dir)) // few systems have it
	for _, e := range entries {
		if name := path.Join(dir, e.Name()); e.Type().IsRegular() && !s.system.Packages.Owns(name) {
			names = append(names, name)
		}
	}
	return names
}

// localDirs hold the programs that an administrator has installed by hand, and what those need.
var localDirs = strings.Fields(`bin sbin etc lib lib64 libexec share include games`)

// takeLocalFiles carries those programs, unless the image has its own at the same path. It also carries
// links such as /opt/app, which lead to data or to a program's current version.
func (s *Survey) takeLocalFiles(image fs.FS) {
	old := os.DirFS(s.RootDir)
	for _, dir := range localDirs {
		_ = fs.WalkDir(old, "usr/local/"+dir, func(name string, entry fs.DirEntry, err error) error { // Places reports the errors
			switch name = "/" + name; {
			case err != nil, entry.IsDir() && s.running.hasDataIn(name) && !s.running.isData(name):
				return nil
			case s.running.isData(name), s.reachesNode(name) && entry.IsDir():
				return fs.SkipDir
			// An old copy of osupgrade would come first on the PATH.
			case exists(image, name), s.reachesNode(name), entry.Name() == "osupgrade", entry.IsDir() && s.old.Has(name+"/osupgrade"):
				return nil
			}
			if s.carry(name); entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		})
	}
	for _, pattern := range []string{"opt/*", "usr/local/*", "var/*", "var/lib/*"} {
		names, _ := fs.Glob(old, pattern)
		for _, name := range names {
			if _, notLink := fs.ReadLink(old, name); notLink == nil && !exists(image, name) && !s.reachesNode("/"+name) && !s.system.Packages.Owns("/"+name) {
				s.carry("/" + name)
			}
		}
	}
}
