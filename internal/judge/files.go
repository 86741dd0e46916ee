package judge

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fstab"
)

// Files answers questions about what a system has installed. It treats an unreadable file as absent.
type Files struct{ t tree }

// FilesOf takes a system's root, which must implement fs.ReadLinkFS.
func FilesOf(fsys fs.FS) Files { return Files{newTree(fsys, new(Heads))} }

// Has reports whether a path exists. It follows links as the running system would.
func (f Files) Has(name string) bool { return f.t.exists(name) }

// List gives the names in a directory.
func (f Files) List(dir string) []string { return f.t.list(dir) }

// Lines returns the lines of a small text file, without comments.
func (f Files) Lines(name string) []string { return f.t.lines(name) }

// Fstab gives the entries of its /etc/fstab.
func (f Files) Fstab() []fstab.Entry { return f.t.fstab() }

// Release gives the variables of its os-release.
func (f Files) Release() map[string]string { return f.t.variables(f.t.file(releaseFiles...)) }

// HasProgram reports whether one of these is in the usual directories.
func (f Files) HasProgram(names ...string) bool { return f.t.program(names...) != "" }

// ReadProgram returns a program's content, or nil.
func (f Files) ReadProgram(name string) []byte {
	content, _ := fs.ReadFile(f.t.FS, f.t.program(name))
	return content
}

var unitDirs = []string{"etc/systemd/system", "usr/lib/systemd/system", "lib/systemd/system"}

// Unit gives the absolute path of a systemd unit, or "" if it is missing or masked.
func (f Files) Unit(name string) string {
	for _, dir := range unitDirs {
		if slices.Contains(f.t.list(dir), name) {
			if file := f.t.file(dir + "/" + name); file != "" {
				return "/" + file
			}
			break
		}
	}
	return ""
}

// Enables reports whether some target wants one of these units.
func (f Files) Enables(units ...string) bool {
	for _, dir := range unitDirs {
		for _, wants := range f.t.list(dir) {
			if strings.HasSuffix(wants, ".wants") && slices.ContainsFunc(f.t.list(dir+"/"+wants), func(unit string) bool {
				return slices.Contains(units, unit) && f.Unit(unit) != ""
			}) {
				return true
			}
		}
	}
	return false
}

// LacksModule is like Drivers.Lacks, for all the modules on the root filesystem.
func (f Files) LacksModule(kernel, module, modalias string) bool {
	dir, _, err := Resolve(f.t.FS, moduleDir(f.t, kernel))
	if err != nil || !f.t.readsWhole(dir+"/modules.builtin") {
		return false
	}
	d := Drivers{modules: map[string]bool{}}
	for _, line := range f.t.lines(dir + "/modules.builtin") {
		d.modules[moduleName(line)] = true
	}
	_ = fs.WalkDir(f.t.FS, dir, func(name string, _ fs.DirEntry, _ error) error {
		d.modules[moduleName(name)] = true
		return nil
	})
	if !d.modules[module] && modalias != "" {
		aliases, _ := fs.ReadFile(f.t.FS, path.Join(dir, "modules.alias"))
		d.aliases = string(aliases)
	}
	return d.Lacks(module, modalias)
}
