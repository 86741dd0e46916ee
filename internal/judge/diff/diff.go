// Package diff compares two systems: their kernels, packages and files. It runs nothing from either.
package diff

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// System is one side of a comparison.
type System struct {
	about    api.System
	packages database
	// damage says why its package database cannot be used.
	damage error
	files  func() ([]fileindex.Entry, error)
}

// Read reads the package database of a tree, which must implement fs.ReadLinkFS. It may make a temporary copy
// of the database in scratch. files is called only if Compare needs to compare files.
func Read(about api.System, tree fs.FS, files func() ([]fileindex.Entry, error), scratch string) (System, error) {
	s := System{about: about, files: files}
	var err error
	if s.packages, err = readDatabase(source{tree, scratch}); errors.Is(err, errDamaged) {
		s.damage, err = err, nil
	}
	return s, err
}

// Compare compares packages. It also compares files if withFiles is set, or the packages cannot be compared.
func Compare(from, to System, withFiles bool) (d api.Diff, err error) {
	d = api.Diff{
		From: from.about, To: to.about, Packages: []api.PackageChange{}, Note: whyNoPackages(from, to),
		AddedKernelArgs: OnlyIn(to.about.KernelArgs, from.about.KernelArgs), RemovedKernelArgs: OnlyIn(from.about.KernelArgs, to.about.KernelArgs),
	}
	if d.Note == "" {
		d.PackageManager, d.Packages = to.packages.name, comparePackages(from.packages, to.packages)
	}
	if withFiles || d.Note != "" {
		if d.Files, err = compareFiles(from.files, to.files); err != nil {
			return api.Diff{}, err
		}
	}
	d.Summary = summarize(d)
	return d, nil
}

func whyNoPackages(from, to System) string {
	for _, s := range []System{from, to} {
		switch name := cmp.Or(s.about.Version, s.about.Image); {
		case s.damage != nil:
			return fmt.Sprintf("in %s, %v", name, s.damage)
		case s.packages.name == "":
			return name + " has no database of dpkg, rpm, apk or pacman"
		}
	}
	if from.packages.name != to.packages.name {
		return fmt.Sprintf("one has packages of %s, and the other of %s", from.packages.name, to.packages.name)
	}
	return ""
}

// OnlyIn gives the items of list that other lacks.
func OnlyIn(list, other []string) []string {
	return slices.DeleteFunc(append([]string{}, list...), func(s string) bool { return slices.Contains(other, s) })
}

// summarize gives one printable line, short enough for a Kubernetes Event.
func summarize(d api.Diff) string {
	var parts []string
	if d.From.Kernel != d.To.Kernel {
		parts = append(parts, fmt.Sprintf("kernel %s -> %s", text.Clip(text.Line(d.From.Kernel), 64), text.Clip(text.Line(d.To.Kernel), 64)))
	}
	if !slices.Equal(d.From.KernelArgs, d.To.KernelArgs) {
		parts = append(parts, "kernel arguments changed")
	}
	if d.PackageManager != "" {
		parts = append(parts, count("package", d.Packages, func(c api.PackageChange) api.ChangeKind { return c.Kind }))
	} else {
		parts = append(parts, count("file", d.Files, func(c api.FileChange) api.ChangeKind { return c.Kind }))
	}
	return strings.Join(parts, "; ")
}

// count gives "3 packages upgraded, 1 added".
func count[T any](noun string, changes []T, kindOf func(T) api.ChangeKind) string {
	counts := map[api.ChangeKind]int{}
	for _, c := range changes {
		counts[kindOf(c)]++
	}
	var parts []string
	for _, kind := range []api.ChangeKind{api.Upgraded, api.Downgraded, api.Changed, api.Added, api.Removed} {
		switch n := counts[kind]; {
		case n == 0:
		case parts != nil:
			parts = append(parts, fmt.Sprintf("%d %s", n, kind))
		case n == 1:
			parts = append(parts, fmt.Sprintf("1 %s %s", noun, kind))
		default:
			parts = append(parts, fmt.Sprintf("%d %ss %s", n, noun, kind))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "no "+noun+" changed")
}
