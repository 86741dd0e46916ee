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
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/live"
)

// Options say what becomes of the old system's paths. Leave may name units too.
type Options struct{ Share, Carry, Leave []string }

// flags gives the options as they are typed.
func (o Options) flags() (words []string) {
	add := func(flag string, values []string) {
		for _, value := range values {
			words = append(words, flag, text.Shell(value))
		}
	}
	add("--share", o.Share)
	add("--carry", o.Carry)
	add("--leave", o.Leave)
	return words
}

// choices are the Options, checked and cleaned. The shares are in the plan.
type choices struct {
	// exact lists the paths in /etc that the node gets exactly as they are. copies lists the others, which a boot copies.
	exact                []string
	copies               []Copy
	leftPaths, leftUnits []string
}

// checkPath gives a path that an administrator has named, cleaned.
func (s *Survey) checkPath(flag, name string) (string, error) {
	clean := path.Clean(name)
	if subpath.Within(clean, live.MachineRoot) {
		clean = path.Join("/", strings.TrimPrefix(clean, live.MachineRoot))
	}
	info, err := os.Stat(filepath.Join(s.RootDir, s.resolve(clean)))
	switch {
	case !path.IsAbs(name):
		err = fmt.Errorf("%q is not an absolute path", name)
	case err != nil:
		err = fmt.Errorf("%s cannot be read: %w", name, errors.Unwrap(err))
	case clean == "/" || slices.Contains(systemDirs, clean) || subpath.Within(clean, nodeMounts...) || subpath.Within(clean, "/tmp"):
		err = fmt.Errorf("%s belongs to the system itself: name what is below it", clean)
	case flag == "share" && subpath.Within(clean, "/etc"):
		err = fmt.Errorf("each deployment has an /etc of its own, so %s cannot be shared: use --carry", clean)
	case !info.IsDir() && flag != "leave" && !subpath.Within(clean, writableDirs...) && (path.Dir(clean) == "/" || slices.Contains(systemDirs, path.Dir(clean))):
		err = fmt.Errorf("the node's %s is read-only: put %s in the image, or move it to /usr/local and change what names it", path.Dir(clean), clean)
	case !info.IsDir() && (flag == "share" || flag == "carry" && !subpath.Within(clean, writableDirs...)):
		err = fmt.Errorf("%s is no directory: name the one that holds it", clean)
	}
	if err != nil {
		return "", fault.Usage.Errorf(reason.Usage, "--%s: %w", flag, err)
	}
	return clean, nil
}

// resolve follows the old system's links, which would lead into the image on a node.
func (s *Survey) resolve(name string) string {
	if resolved, err := deployment.Resolve(s.RootDir, name); err == nil {
		return resolved
	}
	return name
}

// takeShares adds the wished directories to the usual ones.
func (s *Survey) takeShares(usual, wished []string) error {
	shares := slices.DeleteFunc(slices.Clone(usual), func(dir string) bool { return !s.old.Has(dir) })
	for _, name := range wished {
		dir, err := s.checkPath("share", name)
		if err != nil {
			return err
		}
		shares = append(shares, dir)
	}
	slices.Sort(shares)
	for _, dir := range shares {
		if !subpath.Within(dir, s.Plan.Shared...) {
			s.Plan.Shared = append(s.Plan.Shared, dir)
			s.Shares = appendNew(s.Shares, dir, s.resolve(dir))
		}
	}
	return nil
}

// takeCarries comes after the shares and the mounts.
func (s *Survey) takeCarries(wished []string) error {
	var names []string
	for _, name := range wished {
		name, err := s.checkPath("carry", name)
		if err != nil {
			return err
		}
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		switch {
		case subpath.Within(name, s.usedInPlace()...):
			return fault.Usage.Errorf(reason.Usage, "--carry: %s is shared, or on a filesystem that the node mounts, so it needs no copy: leave this flag out", name)
		case subpath.Within(name, s.wishedCarries()...):
		case subpath.Within(name, "/etc"):
			s.exact = append(s.exact, name)
			s.carry(name)
		default:
			c, err := s.planCopy(name)
			if err != nil {
				return err
			}
			s.copies = append(s.copies, c)
			s.needDirectory(name)
		}
	}
	return nil
}

func (c choices) copiedPaths() (names []string) {
	for _, copied := range c.copies {
		names = append(names, copied.Path)
	}
	return names
}

func (c choices) wishedCarries() []string { return slices.Concat(c.copiedPaths(), c.exact) }

// takeLeaves comes after the other options, with which it must not conflict.
func (s *Survey) takeLeaves(wished []string) error {
	for _, name := range wished {
		if !strings.Contains(name, "/") {
			unit, err := s.findUnit(name)
			if err != nil {
				return err
			}
			s.leftUnits = append(s.leftUnits, unit)
			continue
		}
		clean, err := s.checkPath("leave", name)
		if err != nil {
			return err
		}
		if subpath.Within(clean, slices.Concat(s.usedInPlace(), s.wishedCarries())...) {
			return fault.Usage.Errorf(reason.Usage, "--leave: %s is shared, mounted or carried, with all that is below it, so it cannot be left too", clean)
		}
		s.leftPaths = append(s.leftPaths, clean)
	}
	return nil
}

// findUnit completes the name of a unit of the old system.
func (s *Survey) findUnit(name string) (string, error) {
	for _, unit := range []string{name, name + ".service"} {
		runs := slices.ContainsFunc(s.running.services, func(service health.Service) bool { return service.Name == unit })
		if runs || unitFile(s.old, unit) != "" || unit == anyFirewall {
			return unit, nil
		}
	}
	return "", fault.Usage.Errorf(reason.Usage, "--leave: %q is neither an absolute path nor a unit of this machine", name)
}
