package adopted

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/base/passwd"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// describe fills in the part of the plan that holds for any image.
func (s *Survey) describe() {
	p := &s.Plan
	p.OldSystem, p.Root, p.Counter = s.OldName, describeVolume(s.Root), s.Counter()
	p.Hook = path.Join(s.BootDir, path.Dir(s.Menu), "custom.cfg")
	p.Accounts, p.Carried, p.Left = s.people.logins, s.carried, s.left()
	p.Awaits = slices.Concat(s.Reach.Addresses, s.Reach.Routes)
	for _, listener := range s.Reach.SSH {
		p.Awaits = append(p.Awaits, "SSH on "+listener)
	}
	if len(s.network.Others) > 0 {
		s.warn("programs have made the links %s, which are neither carried nor waited for", strings.Join(s.network.Others, ", "))
	}
	if s.network.HasRules {
		s.warn("the routing rules, and tables other than main, are not waited for, and come back only with carried settings")
	}
	for _, firewall := range []string{"nftables", "ufw", "firewalld", "netfilter-persistent", "iptables"} {
		if s.old.Enables(firewall + ".service") {
			s.warn("the rules of %s are not carried, so the node has the image's firewall or none: name their files with --carry", firewall)
		}
	}
	for _, name := range s.people.logins {
		if home := s.people.files["passwd"].Find(name)[passwd.Home]; len(s.old.List(home)) > 0 && home != "/" && !s.reachesNode(home) {
			s.warn("the home of %s, %s, is left with the old system: add --share %s", name, home, text.Shell(home))
		}
	}
}

func (s *Survey) reachesNode(name string) bool {
	return subpath.Within(name, slices.Concat(s.Plan.Shared, s.carried)...) || slices.ContainsFunc(s.fstab, func(m fstab.Entry) bool { return subpath.Within(name, m.Point) })
}

// housekeeping is what a system keeps in /var/lib about itself.
var housekeeping = strings.Fields(`alternatives apt aptitude authselect dbus dhcp dhcpcd dnf dpkg emacsen-common grub initramfs-tools ispell
	dictionaries-common logrotate man-db misc NetworkManager os-prober pam polkit-1 private python rpm selinux sgml-base shim-signed sudo
	systemd ucf unattended-upgrades vim wicked xml-core zypp`)

// left lists the directories that may hold somebody's data, and that the node will not have.
func (s *Survey) left() (dirs []string) {
	standard := slices.Concat(systemDirs, nodeMounts, imageDirs, []string{"/lost+found", "/lib32", "/libx32"})
	for _, pattern := range []string{"*", "opt/*", "usr/local/*bin", "var/lib/*", "var/www", "var/mail", "var/spool/cron/*"} {
		found, _ := fs.Glob(os.DirFS(s.RootDir), pattern)
		for _, name := range found {
			name = "/" + name
			isHousekeeping := path.Dir(name) == "/var/lib" && slices.Contains(housekeeping, path.Base(name))
			if len(s.old.List(name)) > 0 && !isHousekeeping && !slices.Contains(standard, name) && !s.reachesNode(name) {
				dirs = append(dirs, name)
			}
		}
	}
	return dirs
}

// Suit completes the plan for an image, whose files take so much.
func (s *Survey) Suit(system *image.System, tree fs.FS, files footprint.Usage) {
	img := judge.FilesOf(tree)
	var err error
	s.setup, err = s.network.SetupFor(os.DirFS(s.RootDir), img)
	s.Refuse(fault.Refused.Wrap(reason.NoNetwork, err))
	s.carryMatches(s.setup.Carried)
	s.Plan.Network, s.Plan.Carried, s.Plan.Left = s.setup.How, s.carried, s.left()

	s.checkModules(img, system.Kernel.Version)
	s.checkLogins(tree)
	if s.orphanFile && !bytes.Contains(img.ReadProgram("e2fsck"), []byte("rphan file")) {
		s.Refuse(fault.Refused.Errorf(reason.OldE2fsprogs, "the root has ext4's feature orphan_file, on which the image's e2fsck would fail the boot: ship e2fsprogs 1.47 or later"))
	}
	for _, m := range s.fstab {
		if helper := "mount." + strings.TrimSuffix(m.Type, "4"); slices.Contains([]string{"mount.nfs", "mount.cifs"}, helper) && !img.HasProgram(helper) {
			s.warn("the image has no %s, which %s needs", helper, m.Point)
		}
	}
	lacking := slices.DeleteFunc(slices.Clone(s.old.List("etc/systemd/system/multi-user.target.wants")), func(unit string) bool {
		return !strings.HasSuffix(unit, ".service") || img.Enables(unit) || unit == s.setup.Enable || slices.Contains(sshUnits, unit)
	})
	if len(lacking) > 0 {
		s.warn("the old system starts these, and the image does not: %s", strings.Join(lacking, ", "))
	}
	s.Refuse(s.checkSpace(system, tree, files))
}

func (s *Survey) checkModules(img judge.Files, kernel string) {
	for _, d := range s.network.Drivers() {
		if img.LacksModule(kernel, d.Module, d.Modalias) {
			s.Refuse(fault.Refused.Errorf(reason.NoNetworkDriver, "the image's kernel has no module %s, which %s needs: use a kernel that has it", d.Module, d.Link))
		}
	}
}

func (s *Survey) checkSpace(system *image.System, tree fs.FS, need footprint.Usage) error {
	for _, name := range s.carried {
		info, err := os.Lstat(filepath.Join(s.RootDir, name))
		if err != nil {
			return err
		}
		files := footprint.Files{{Path: name[1:], Type: fileindex.File, Size: info.Size()}}
		if info.IsDir() {
			if files, err = footprint.Read(filepath.Join(s.RootDir, name)); err != nil {
				return err
			}
		}
		need = need.Plus(files.CopyOf(".").OnExt4())
	}
	inBoot := footprint.Usage{Bytes: bootReserve}
	for _, name := range []string{system.Kernel.Path, system.Kernel.Initramfs} {
		if info, err := fs.Lstat(tree, name); err == nil {
			inBoot.Bytes += info.Size()
		}
	}
	room, reserve, err := Room(s.RootDir)
	if s.Boot == nil {
		return errors.Join(err, s.noteSpace("/", need.Plus(inBoot), room, reserve.Bytes))
	}
	free, _, bootErr := footprint.Free(s.BootDir)
	return errors.Join(err, bootErr, s.noteSpace("/", need, room, reserve.Bytes), s.noteSpace("/boot", inBoot, free, 0))
}

func (s *Survey) noteSpace(dir string, need, room footprint.Usage, reserve int64) error {
	s.Plan.Space = append(s.Plan.Space, api.Space{Path: dir, Need: need.Bytes, Free: room.Bytes, Reserve: reserve})
	if need.Within(room) {
		return nil
	}
	return fault.Failed.Errorf(reason.NoSpace, "%s would need %s, and has %s beside a reserve of %s: make room there", dir, need, room, text.Bytes(reserve))
}
