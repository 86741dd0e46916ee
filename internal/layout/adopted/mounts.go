package adopted

import (
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/live"
)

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

// takeMounts gives the node the old system's mounts, and a bind mount for each share that is none.
func (s *Survey) takeMounts() {
	old := s.old.Fstab()
	isSystems := func(m fstab.Entry) bool {
		return slices.Contains(systemDirs, m.Point) || slices.Contains(imageDirs, m.Point) && !slices.Contains(s.Plan.Shared, m.Point)
	}
	var kept []string
	for _, m := range old {
		if path.IsAbs(m.Point) && m.Point != "/" && !isSystems(m) && !subpath.Within(m.Point, nodeMounts...) {
			kept = append(kept, m.Point)
		}
	}
	// onNode is where the node finds a path of the old system.
	var reached []string
	onNode := func(name string) string {
		if name = s.resolve(name); subpath.Within(name, kept...) {
			return name
		}
		reached = append(reached, name)
		return live.MachineRoot + name
	}
	var own, systems []fstab.Entry
	for _, dir := range s.Plan.Shared {
		if !subpath.Within(dir, kept...) {
			own = append(own, fstab.Bind(onNode(dir), dir))
		}
	}
	for _, m := range old {
		if path.IsAbs(m.Source) && !subpath.Within(m.Source, "/dev") && !strings.HasPrefix(m.Source, "//") && (m.Type == "swap" || slices.Contains(kept, m.Point)) {
			m.Source = onNode(m.Source)
		}
		switch {
		case m.Type == "swap", slices.Contains(kept, m.Point):
			own, s.Plan.Mounts = append(own, m), append(s.Plan.Mounts, m.String())
		case isSystems(m) && m.Type != "tmpfs" && !m.Has("bind") && !m.Has("noauto"):
			systems = append(systems, m)
		}
	}
	for _, m := range systems {
		if !slices.ContainsFunc(reached, func(name string) bool { return subpath.Within(name, m.Point) }) {
			m.Options += ",nofail"
		}
		m.Point = live.MachineRoot + m.Point
		s.fstab = append(s.fstab, m)
	}
	for _, m := range own {
		s.fstab = append(s.fstab, m)
		s.needDirectory(m.Point)
	}
}

// needDirectory has the node make one that its read-only root may lack.
func (s *Survey) needDirectory(dir string) {
	if path.IsAbs(dir) && !subpath.Within(dir, slices.Concat(writableDirs, s.Persist)...) && !subpath.Within(path.Dir(dir), "/mnt", "/media") {
		s.Persist = append(s.Persist, dir)
	}
}
