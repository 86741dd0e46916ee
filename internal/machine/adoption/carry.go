package adoption

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/persist"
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
		if below(name, s.Plan.Shared...) {
			return fault.Usage.Errorf("usage", "--carry: %s is shared, so the node has it already: leave it out", name)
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

// sftpProgram is at another path in each family. sshd has the same built in.
var sftpProgram = regexp.MustCompile(`(?im)^(\s*Subsystem\s+sftp\s+)/\S+`)

// adjust writes what is not a plain copy.
func (s *Survey) adjust(dir string, image judge.Files) error {
	etc, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer etc.Close()
	errs := []error{s.appendFstab(etc)}
	write := func(name, content string, mode fs.FileMode) {
		// What is there may be a link out of /etc.
		errs = append(errs, etc.RemoveAll(name), persist.WriteFile(dir, name, []byte(content)), etc.Chmod(name, mode))
	}
	for name, content := range s.setup.Files {
		if strings.HasSuffix(name, ".nmconnection") {
			write(name, content, 0o600)
		} else {
			write(name, content, 0o644)
		}
	}
	if name, err := os.Hostname(); err == nil && len(s.old.Lines("etc/hostname")) == 0 {
		write("hostname", name+"\n", 0o644)
	}
	// It would take the machine for a new one, and replace its keys.
	if image.HasProgram("cloud-init") && !s.old.Has("var/lib/cloud/instance") {
		write("cloud/cloud-init.disabled", "", 0o644)
	}
	if config, err := etc.ReadFile("ssh/sshd_config"); err == nil && s.old.Has("etc/ssh/sshd_config") {
		errs = append(errs, etc.WriteFile("ssh/sshd_config", sftpProgram.ReplaceAll(config, []byte("${1}internal-sftp")), 0o600))
	}
	// Fedora lets a group read them, which any other sshd refuses.
	keys, _ := fs.Glob(etc.FS(), "ssh/ssh_host_*_key")
	for _, key := range keys {
		if info, err := etc.Lstat(key); err == nil && info.Mode().IsRegular() {
			errs = append(errs, etc.Chmod(key, 0o600))
		}
	}
	for _, unit := range []string{s.setup.Enable, s.sshUnitToEnable(image)} {
		if link := "systemd/system/multi-user.target.wants/" + unit; unit != "" {
			errs = append(errs, etc.MkdirAll(path.Dir(link), 0o755), etc.RemoveAll(link), etc.Symlink(image.Unit(unit), link))
		}
	}
	return errors.Join(errs...)
}

func (s *Survey) appendFstab(etc *os.Root) error {
	text, _ := etc.ReadFile("fstab") // an image need not have one
	points := map[string]bool{}
	lines := []string{"# From the old system, by osupgrade adopt."}
	for _, m := range s.fstab {
		lines, points[m.point] = append(lines, m.String()), true
	}
	// systemd takes the first of two lines for one place.
	image := slices.DeleteFunc(strings.Split(strings.TrimSpace(string(text)), "\n"), func(line string) bool {
		found := parseFstab([]string{line})
		return line == "" || len(found) == 1 && points[found[0].point]
	})
	return errors.Join(etc.RemoveAll("fstab"), etc.WriteFile("fstab", []byte(strings.Join(append(image, lines...), "\n")+"\n"), 0o644))
}

var sshUnits = []string{"ssh.service", "sshd.service", "ssh.socket", "sshd.socket"}

func (s *Survey) sshUnitToEnable(image judge.Files) string {
	if len(s.Reach.SSH) == 0 || image.Enables(sshUnits...) {
		return ""
	}
	if i := slices.IndexFunc(sshUnits[:2], func(unit string) bool { return image.Unit(unit) != "" }); i >= 0 {
		return sshUnits[i]
	}
	return ""
}
