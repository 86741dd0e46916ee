package adopted

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// mount is a line of an fstab, with its paths unescaped.
type mount struct{ source, point, fsType, options, rest string }

var (
	fstabEscapes   = strings.NewReplacer(`\`, `\134`, " ", `\040`, "\t", `\011`, "\n", `\012`)
	fstabUnescapes = strings.NewReplacer(`\134`, `\`, `\040`, " ", `\011`, "\t", `\012`, "\n")
)

func parseFstab(lines []string) (mounts []mount) {
	for _, line := range lines {
		f := strings.Fields(line)
		if len(f) < 2 {
			continue
		}
		f = append(f, []string{"", "", "auto", "defaults", "0", "0"}[min(len(f), 6):]...)
		m := mount{fstabUnescapes.Replace(f[0]), fstabUnescapes.Replace(f[1]), f[2], f[3], f[4] + " " + f[5]}
		if path.IsAbs(m.point) {
			m.point = path.Clean(m.point)
		}
		mounts = append(mounts, m)
	}
	return mounts
}

func (m mount) String() string {
	return strings.Join([]string{fstabEscapes.Replace(m.source), fstabEscapes.Replace(m.point), m.fsType, m.options, m.rest}, " ")
}

func (m mount) has(option string) bool { return slices.Contains(strings.Split(m.options, ","), option) }

func below(name string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return fileindex.Under(name, dir) })
}

var (
	// usualShares hold people's files.
	usualShares = []string{"/home", "/root", "/srv"}
	// nodeMounts are those that a node sets up itself, with all below them.
	nodeMounts = []string{"/boot", "/efi", "/proc", "/sys", "/dev", "/run", "/" + Ours}
	// systemDirs hold the old system itself. What is mounted there stays with it.
	systemDirs = []string{
		"/usr", "/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/share", "/etc",
		"/var", "/var/lib", "/var/log", "/var/log/audit", "/var/cache", "/var/tmp", "/tmp", "/.snapshots",
	}
	// imageDirs have files of the image, which the old system's would hide.
	imageDirs = []string{"/opt", "/usr/local"}
	// writableDirs are where a mount point or a copy can be made on any node.
	writableDirs = []string{"/etc", "/var", "/home", "/root", "/srv", "/opt", "/usr/local"}
)

// checkWish gives a path that an administrator has named, cleaned.
func (s *Survey) checkWish(flag, name string) (string, error) {
	clean := path.Clean(name)
	info, err := os.Stat(filepath.Join(s.RootDir, clean))
	switch {
	case !path.IsAbs(name):
		err = fmt.Errorf("%q is not an absolute path", name)
	case err != nil:
		err = fmt.Errorf("%s cannot be read: %w", name, errors.Unwrap(err))
	case clean == "/" || slices.Contains(systemDirs, clean) || below(clean, nodeMounts...) || below(clean, "/tmp"):
		err = fmt.Errorf("%s belongs to the system itself: name what is below it", clean)
	case !info.IsDir() && (flag == "share" || !below(clean, writableDirs...)):
		err = fmt.Errorf("%s is no directory: name the one that holds it", clean)
	}
	if err != nil {
		return "", fault.Usage.Errorf(reason.Usage, "--%s: %w", flag, err)
	}
	s.noteOwner(info)
	return clean, nil
}

func (s *Survey) takeShares(wished []string) error {
	shares := slices.DeleteFunc(slices.Clone(usualShares), func(dir string) bool { return !s.old.Has(dir) })
	for _, name := range wished {
		dir, err := s.checkWish("share", name)
		if err != nil {
			return err
		}
		shares = append(shares, dir)
	}
	slices.Sort(shares)
	for _, dir := range shares {
		if !below(dir, s.Plan.Shared...) {
			s.Plan.Shared = append(s.Plan.Shared, dir)
			s.Shares = appendNew(s.Shares, dir, s.resolve(dir))
		}
	}
	return nil
}

// resolve follows links, which would lead into the image on a node.
func (s *Survey) resolve(name string) string {
	root, _ := filepath.EvalSymlinks(s.RootDir)
	if resolved, err := filepath.EvalSymlinks(filepath.Join(s.RootDir, name)); err == nil {
		return path.Join("/", strings.TrimPrefix(resolved, root))
	}
	return name
}

// takeMounts gives the node the old system's mounts, and a bind mount for each share that is none.
func (s *Survey) takeMounts() {
	old := parseFstab(s.old.Lines("etc/fstab"))
	isSystems := func(m mount) bool {
		return slices.Contains(systemDirs, m.point) || slices.Contains(imageDirs, m.point) && !slices.Contains(s.Plan.Shared, m.point)
	}
	var kept []string
	for _, m := range old {
		if path.IsAbs(m.point) && m.point != "/" && !isSystems(m) && !below(m.point, nodeMounts...) {
			kept = append(kept, m.point)
		}
	}
	// onNode is where the node finds a path of the old system.
	var reached []string
	onNode := func(name string) string {
		if name = s.resolve(name); below(name, kept...) {
			return name
		}
		reached = append(reached, name)
		return live.MachineRoot + name
	}
	var own, systems []mount
	for _, dir := range s.Plan.Shared {
		if !below(dir, kept...) {
			own = append(own, mount{onNode(dir), dir, "none", "bind", "0 0"})
		}
	}
	for _, m := range old {
		if path.IsAbs(m.source) && !below(m.source, "/dev") && !strings.HasPrefix(m.source, "//") && (m.fsType == "swap" || slices.Contains(kept, m.point)) {
			m.source = onNode(m.source)
		}
		switch {
		case m.fsType == "swap", slices.Contains(kept, m.point):
			own, s.Plan.Mounts = append(own, m), append(s.Plan.Mounts, m.String())
		case isSystems(m) && m.fsType != "tmpfs" && !m.has("bind") && !m.has("noauto"):
			systems = append(systems, m)
		}
	}
	for _, m := range systems {
		if !slices.ContainsFunc(reached, func(name string) bool { return below(name, m.point) }) {
			m.options += ",nofail"
		}
		m.point = live.MachineRoot + m.point
		s.fstab = append(s.fstab, m)
	}
	for _, m := range own {
		s.fstab = append(s.fstab, m)
		s.needDirectory(m.point)
	}
}

// needDirectory has the node make one that its read-only root may lack.
func (s *Survey) needDirectory(dir string) {
	if path.IsAbs(dir) && !below(dir, slices.Concat(writableDirs, s.Persist)...) && !below(path.Dir(dir), "/mnt", "/media") {
		s.Persist = append(s.Persist, dir)
	}
}
