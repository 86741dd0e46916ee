package adopted

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/host/network"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/inventory"
)

// unitFile gives the path of a unit's file or template, or "" if it is missing or masked.
func unitFile(system judge.Files, unit string) string {
	name, instance, isInstance := strings.Cut(unit, "@")
	if file := system.Unit(unit); file != "" || !isInstance {
		return file
	}
	return system.Unit(name + "@" + path.Ext(instance))
}

// isUnitLink reports whether a setting enables, disables or masks a unit, or gives it another name.
func (s *Survey) isUnitLink(c inventory.Setting) bool {
	_, notLink := fs.ReadLink(os.DirFS(s.RootDir), c.Path[1:])
	return subpath.Within(c.Path, inventory.UnitDir) && (notLink == nil || c.Kind == inventory.Deleted && enables(c.Path))
}

func enables(link string) bool {
	return slices.Contains([]string{".wants", ".requires"}, path.Ext(path.Dir(link)))
}

// takeUnitLinks gives the node the units that an administrator has enabled, disabled and masked. The image decides
// on the units that only a package's script has enabled, unless enableUnitsOf asks for them.
func (s *Survey) takeUnitLinks(links []inventory.Setting, image fs.FS) {
	links = slices.DeleteFunc(links, func(c inventory.Setting) bool {
		unit := path.Base(c.Path)
		return slices.Contains(network.Units, unit) || inventory.Matches("/"+unit, oldSystemsUnits...) || slices.Contains(s.leftUnits, unit)
	})
	for _, c := range links {
		if c.Kind == inventory.Added && !enables(c.Path) {
			s.carry(c.Path)
		} else if file := unitFile(s.old, path.Base(c.Path)); c.Kind == inventory.Added && s.isHandInstalled(file) && !exists(image, file) {
			s.carryTo(path.Join(inventory.UnitDir, path.Base(file)), file)
		}
	}
	node := judge.FilesOf(s.nodeFiles(image))
	for _, c := range links {
		switch unit := path.Base(c.Path); {
		case c.Kind == inventory.Deleted && exists(image, c.Path):
			s.deleted = append(s.deleted, c.Path)
		case c.Kind == inventory.Deleted, !enables(c.Path), exists(image, c.Path):
		case unitFile(node, unit) == "" && !s.isInWishedFiles(c.Path):
			s.Plan.LeftServices = appendNew(s.Plan.LeftServices, unit)
		case c.Kind == inventory.Added:
			s.carry(c.Path)
		default:
			s.scriptedLinks = append(s.scriptedLinks, c.Path)
		}
	}
	for _, name := range s.exact {
		s.enableUnitsOf(name)
	}
}

// warnOfNewlyEnabled is for the units that may have been disabled on purpose. Only Debian's scripts record which they had enabled.
func (s *Survey) warnOfNewlyEnabled(image fs.FS) {
	links, _ := fs.Glob(image, inventory.UnitDir[1:]+"/*.wants/*")
	var units []string
	for _, link := range links {
		if unit := path.Base(link); !isPlumbing(unit) && s.old.Unit(unit) != "" && !s.old.Enables(unit) && !subpath.Within("/"+link, s.deleted...) {
			units = appendNew(units, unit)
		}
	}
	if len(units) > 0 {
		s.warn("the image enables %s, which this machine has and does not enable", strings.Join(units, ", "))
	}
}

// isInWishedFiles reports whether a link leads to a unit outside /etc, in a directory that may still be shared.
func (s *Survey) isInWishedFiles(link string) bool {
	target := s.resolve(link)
	return subpath.Within(target, writableDirs...) && s.old.Has(target)
}

// isHandInstalled reports whether somebody has put a unit among the packages' units, where a node cannot have it.
func (s *Survey) isHandInstalled(file string) bool {
	return subpath.Within(file, "/usr/lib", "/lib") && len(s.system.Packages) > 0 && !s.system.Packages.Owns(file)
}

// enableUnitsOf enables, as the old system did, the units of the package that owns a path.
func (s *Survey) enableUnitsOf(name string) {
	for _, link := range s.scriptedLinks {
		if s.system.Packages.SamePackage(name, unitFile(s.old, path.Base(link))) {
			s.carry(link)
		}
	}
}
