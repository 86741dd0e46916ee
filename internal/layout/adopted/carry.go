package adopted

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/judge"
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

func (s *Survey) takeCarries(wished []string) error {
	s.carryMatches(usualCarries)
	for _, name := range wished {
		name, err := s.checkWish("carry", name)
		if err != nil {
			return err
		}
		if subpath.Within(name, s.Plan.Shared...) {
			return fault.Usage.Errorf(reason.Usage, "--carry: %s is shared, so the node has it already: leave it out", name)
		}
		s.carried = appendNew(s.carried, name)
		s.needDirectory(name)
	}
	return nil
}

func (s *Survey) carryMatches(patterns []string) {
	for _, pattern := range patterns {
		found, _ := fs.Glob(os.DirFS(s.RootDir), pattern)
		for _, name := range found {
			s.carried = appendNew(s.carried, "/"+name)
		}
	}
}

// Carry fills a new /etc, made from the image whose tree is at root, and the shared directories.
// With wasNode those may hold later data than the old system's, and only get what they lack.
func (s *Survey) Carry(etc, root string, wasNode bool) error {
	image, shared := judge.FilesOf(os.DirFS(root)), s.Data().State("")
	if err := os.MkdirAll(shared, 0o755); err != nil {
		return err
	}
	for _, name := range s.carried {
		var err error
		if inEtc, ok := strings.CutPrefix(name, "/etc/"); ok {
			err = merge.Transplant(etc, filepath.Join(s.RootDir, "etc"), inEtc)
		} else if _, absent := os.Lstat(shared + name); !wasNode || absent != nil {
			err = merge.Transplant(shared, s.RootDir, name[1:])
		}
		if err != nil {
			return err
		}
	}
	if err := s.people.carryInto(etc, image); err != nil {
		return err
	}
	return s.adjust(etc, image)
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
	for _, unit := range slices.DeleteFunc([]string{s.setup.Enable, s.sshUnitToEnable(image)}, func(unit string) bool { return unit == "" }) {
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
