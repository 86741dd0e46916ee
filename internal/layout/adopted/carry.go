package adopted

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/inventory"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

// usualCarries make a machine the one that it is. They are patterns below its root.
var usualCarries = []string{
	"etc/machine-id", "etc/hostname", "etc/hosts", "etc/hostid", "etc/localtime", "etc/timezone", "etc/adjtime",
	"etc/iscsi/initiatorname.iscsi", "etc/nvme/hostnqn", "etc/nvme/hostid", "etc/mdadm.conf", "etc/mdadm/mdadm.conf", "etc/crypttab",
	"etc/ssh/ssh_host_*", "etc/ssh/sshd_config", "etc/ssh/sshd_config.d/*", "etc/ssh/authorized_*", "etc/ssh/*.pub", "etc/ssh/ssh_known_hosts",
	"etc/sudoers", "etc/sudoers.d",
	"etc/cloud/cloud.cfg.d/*", "etc/cloud/cloud-init.disabled", "var/lib/cloud",
	"etc/osupgrade", "etc/containers/registries.*", "etc/containers/certs.d", "etc/containers/policy.json", "etc/containers/auth.json",
}

// carry lays a path of the old system over the image's, apart from what --leave has named in it.
func (s *Survey) carry(name string) {
	holdsLeft := slices.ContainsFunc(s.leftPaths, func(left string) bool { return subpath.Within(left, name) })
	switch {
	case subpath.Within(name, s.leftPaths...):
	case holdsLeft:
		for _, child := range s.old.List(name) {
			s.carry(path.Join(name, child))
		}
	default:
		s.carried = appendNew(s.carried, name)
	}
}

// carryTo is carry for a file that has another path on the node.
func (s *Survey) carryTo(name, source string) {
	if !subpath.Within(source, slices.Concat(s.leftPaths, s.usedInPlace(), s.wishedCarries())...) {
		s.carried, s.moved[name] = appendNew(s.carried, name), source
	}
}

// sourceOf gives the old system's path for one that is carried.
func (s *Survey) sourceOf(name string) string { return cmp.Or(s.moved[name], name) }

func (s *Survey) carriedSources() (names []string) {
	for _, name := range s.carried {
		names = append(names, s.sourceOf(name))
	}
	return names
}

// reachesNode reports whether the node gets a path of the old system, in whatever way.
func (s *Survey) reachesNode(name string) bool {
	return subpath.Within(name, s.carried...) || subpath.Within(name, slices.Concat(s.usedInPlace(), s.wishedCarries(), slices.Collect(maps.Values(s.moved)))...)
}

func (s *Survey) carryMatches(patterns []string) {
	for _, pattern := range patterns {
		found, _ := fs.Glob(os.DirFS(s.RootDir), pattern)
		for _, name := range found {
			if !subpath.Within("/"+name, slices.Concat(s.usedInPlace(), s.copiedPaths())...) {
				s.carry("/" + name)
			}
		}
	}
}

// Carry makes the /etc of the deployment whose tree is at root, lets seed add to it, and fills the shared directories.
// With wasNode those may hold later files than the old system's, and only get what they lack or --carry names.
func (s *Survey) Carry(id int, root string, wasNode bool, seed func(etc string) error) error {
	image, etc := judge.FilesOf(os.DirFS(root)), merge.OldEtc{Files: map[string]string{}, Deleted: s.deleted, Rights: map[string]string{}}
	for _, name := range s.restricted {
		etc.Rights[name] = filepath.Join(s.RootDir, name)
	}
	if err := s.makeEmpty("/", s.RootDir); err != nil {
		return err
	}
	for _, name := range s.carried {
		source := s.sourceOf(name)
		if subpath.Within(name, "/etc") {
			etc.Files[name] = filepath.Join(s.RootDir, source)
			if shipped := s.system.Packages[name].Sum; shipped != "" && !inventory.HasHash(filepath.Join(root, name), shipped) {
				etc.Outdated = append(etc.Outdated, name)
			}
		} else if _, absent := os.Lstat(s.Data().State(name)); !wasNode || absent != nil {
			if err := s.copyToShared(name, root); err != nil {
				return err
			}
		}
	}
	for _, dir := range s.emptyDirs {
		if err := s.makeEmpty(dir, s.RootDir); err != nil {
			return err
		}
	}
	if err := s.makeDirsAboveShares(); err != nil {
		return err
	}
	if err := s.saveCopies(s.copies); err != nil {
		return err
	}
	return etcdir.On(s.Data()).Adopt(id, root+"/etc", etc, func(dir string) error {
		if err := s.people.carryInto(dir, image); err != nil {
			return err
		}
		if err := s.adjust(dir, image); err != nil {
			return err
		}
		return seed(dir)
	})
}

// makeDirsAboveShares keeps a share behind the closed directory that protects it. systemd would make an open one.
func (s *Survey) makeDirsAboveShares() (err error) {
	for _, dir := range s.Plan.Shared {
		if subpath.Within(dir, "/var", "/opt", "/usr/local") {
			err = errors.Join(err, s.makeEmpty(path.Dir(dir), s.RootDir))
		}
	}
	return err
}

// copyToShared takes the directories above a file that has moved from the image.
func (s *Survey) copyToShared(name, imageRoot string) error {
	source, dir, dirsFrom := s.sourceOf(name), s.Data().State(path.Dir(name)), s.RootDir
	if source != name {
		dirsFrom = imageRoot
	}
	if err := s.makeEmpty(path.Dir(name), dirsFrom); err != nil {
		return err
	}
	if err := merge.Transplant(dir, filepath.Join(s.RootDir, path.Dir(source)), path.Base(source)); err != nil {
		return err
	}
	if path.Base(source) == path.Base(name) {
		return nil
	}
	return os.Rename(filepath.Join(dir, path.Base(source)), s.Data().State(name))
}

// adjust writes what is not a plain copy.
func (s *Survey) adjust(dir string, image judge.Files) error {
	etc, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer etc.Close()
	for name, content := range s.writtenFiles(etc, image) {
		mode := fs.FileMode(0o644)
		if strings.HasSuffix(name, ".nmconnection") || strings.HasPrefix(name, "ssh/") {
			mode = 0o600
		}
		if err := replaceIn(etc, name, func() error { return etc.WriteFile(name, []byte(content), mode) }); err != nil {
			return err
		}
	}
	for _, unit := range slices.DeleteFunc(append([]string{s.setup.Enable, s.sshUnitToEnable(image)}, s.enabled...), func(unit string) bool { return unit == "" }) {
		link := "systemd/system/multi-user.target.wants/" + unit
		if err := replaceIn(etc, link, func() error { return etc.Symlink(image.Unit(unit), link) }); err != nil {
			return err
		}
	}
	// Fedora lets a group read them, which any other sshd refuses.
	keys, _ := fs.Glob(etc.FS(), "ssh/ssh_host_*_key")
	for _, key := range keys {
		if info, statErr := etc.Lstat(key); statErr == nil && info.Mode().IsRegular() {
			err = errors.Join(err, etc.Chmod(key, 0o600))
		}
	}
	return err
}

// replaceIn removes first, since what is there may be a link out of /etc.
func replaceIn(etc *os.Root, name string, create func() error) error {
	if err := etc.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	if err := etc.RemoveAll(name); err != nil {
		return err
	}
	return create()
}

// writtenFiles gives their contents, by their paths below /etc.
func (s *Survey) writtenFiles(etc *os.Root, image judge.Files) map[string]string {
	imageFstab, _ := etc.ReadFile("fstab") // an image need not have one
	files := map[string]string{"fstab": s.fstabAfter(string(imageFstab))}
	maps.Copy(files, s.setup.Files)
	if name, err := os.Hostname(); err == nil && len(s.old.Lines("etc/hostname")) == 0 {
		files["hostname"] = name + "\n"
	}
	// It would take the machine for a new one, and replace its keys.
	if image.HasProgram("cloud-init") && len(s.old.List("var/lib/cloud/instances")) == 0 {
		files["cloud/cloud-init.disabled"] = ""
	}
	maps.Copy(files, s.sshdFiles(image))
	return files
}

// fstabAfter gives the node's, which is the image's and then the machine's lines.
func (s *Survey) fstabAfter(image string) string {
	points := map[string]bool{}
	lines := []string{"# From the old system, by osupgrade adopt."}
	for _, m := range s.fstab {
		lines, points[m.Point] = append(lines, m.String()), true
	}
	// systemd takes the first of two lines for one place.
	kept := slices.DeleteFunc(strings.Split(strings.TrimSpace(image), "\n"), func(line string) bool {
		found := fstab.Parse(line)
		return line == "" || len(found) == 1 && points[found[0].Point]
	})
	return strings.Join(append(kept, lines...), "\n") + "\n"
}
