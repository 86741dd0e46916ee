package adopted

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/passwd"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/host/health"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/inventory"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// use is one reason to think that the node needs a path of the old system.
type use struct {
	path string
	// by is a running service, a carried file, or a description.
	by string
	// isData is set if a service keeps its data there. isGuess is set if only the name or the package says so.
	isData, isGuess bool
}

// script is a setting or a script of the old system, without its comments. For a link it is the target.
type script struct{ path, content string }

var (
	commentLine = regexp.MustCompile(`(?m)^\s*(#([^!\n].*)?|;.*|//.*)$`)
	// namedPath leaves out the path of a URL.
	namedPath = regexp.MustCompile(`(?:^|[^\w./}~])(/[\pL\pN_.@+-][\pL\pN_.@+/-]*)`)
)

// namedPaths lists the absolute paths in it.
func (t script) namedPaths() (names []string) {
	for _, match := range namedPath.FindAllStringSubmatch(t.content, -1) {
		names = append(names, path.Clean(strings.TrimRight(match[1], ".")))
	}
	return names
}

// readScripts reads the text files at and below a path of the old system. It skips what it cannot read, which the copying reports.
func (s *Survey) readScripts(top string) (scripts []script) {
	const largest = 1 << 20
	_ = filepath.Walk(filepath.Join(s.RootDir, top), func(file string, info fs.FileInfo, err error) error {
		name := path.Join("/", strings.TrimPrefix(file, s.RootDir))
		if err == nil && info.Mode().Type() == fs.ModeSymlink {
			scripts = append(scripts, script{name, s.resolve(name)})
		} else if err == nil && info.Mode().IsRegular() && info.Size() <= largest {
			if content, _ := os.ReadFile(file); bytes.IndexByte(content, 0) < 0 {
				scripts = append(scripts, script{name, commentLine.ReplaceAllString(string(content), "")})
			}
		}
		return nil
	})
	return scripts
}

// carriedScripts are the carried files that may tell a program where its data is.
func (s *Survey) carriedScripts() (scripts []script) {
	for _, name := range s.carried {
		if inventory.Matches(name, "/etc", "/var/spool/cron", "/usr/local/*bin", "/usr/local/etc") {
			scripts = append(scripts, s.readScripts(s.sourceOf(name))...)
		}
	}
	// A job or a unit may name a script in a home, or settings beside a program.
	seen := map[string]bool{}
	for _, t := range scripts {
		for _, name := range t.namedPaths() {
			if seen[name] || subpath.Within(name, append([]string{"/etc", "/tmp", logs}, nodeMounts...)...) {
				continue
			}
			seen[name], name = true, s.resolve(name)
			if info, err := os.Lstat(filepath.Join(s.RootDir, name)); err == nil && info.Mode().IsRegular() && !s.system.Packages.Owns(name) {
				scripts = append(scripts, s.readScripts(name)...)
			}
		}
	}
	return scripts
}

// likelyPlaces finds a service's data by its name, its package and its settings, edited or not. A web
// server, for one, opens its files only when it needs them.
func (s *Survey) likelyPlaces(service health.Service, places []api.Portion) (found []string) {
	name, file := shortName(service.Name), s.resolve(service.File)
	named := map[string]bool{}
	if !isPlumbing(service.Name) {
		for _, t := range slices.Concat(s.readScripts("/etc/"+name), s.readScripts("/etc/default/"+name), s.readScripts(file)) {
			for _, mentioned := range t.namedPaths() {
				named[s.system.PlaceOf(s.resolve(mentioned))] = true
			}
		}
	}
	for _, place := range places {
		if !subpath.Within(place.Path, logs) && (named[place.Path] || path.Base(place.Path) == name || s.system.Packages.SamePackage(place.Path, file)) {
			found = append(found, place.Path)
		}
	}
	return found
}

// findUses lists what refers to the old system's files. The services come first.
func (s *Survey) findUses(places []api.Portion, scripts []script) (uses []use) {
	add := func(u use) {
		if u.path = path.Clean(u.path); path.IsAbs(u.path) {
			resolved := u
			resolved.path = s.resolve(u.path)
			uses = append(uses, u, resolved)
		}
	}
	for _, service := range s.running.services {
		for _, dir := range service.Data {
			add(use{path: dir, by: service.Name, isData: true})
		}
		for _, file := range []string{service.File, service.Program, service.Command} {
			add(use{path: file, by: service.Name})
		}
		for _, place := range s.likelyPlaces(service, places) {
			uses = append(uses, use{path: place, by: service.Name, isData: true, isGuess: true})
		}
	}
	for _, name := range s.running.inContainers {
		add(use{path: name, by: "a container"})
	}
	oddlyNamed := slices.DeleteFunc(slices.Clone(places), func(p api.Portion) bool { return namedPath.FindString(p.Path) == p.Path })
	for _, t := range scripts {
		for _, name := range t.namedPaths() {
			add(use{path: name, by: t.path})
		}
		// namedPaths ends a path at a space, for one.
		for _, place := range oddlyNamed {
			if strings.Contains(strings.ReplaceAll(t.content, `\ `, " "), place.Path) {
				add(use{path: place.Path, by: t.path})
			}
		}
	}
	for _, name := range s.people.logins {
		add(use{path: s.people.files["passwd"].Find(name)[passwd.Home], by: "the login " + name})
	}
	for i := 0; i < len(places) && s.running.unknownServices; i++ {
		uses = append(uses, use{path: places[i].Path, by: "any program, since systemd does not run", isGuess: true})
	}
	return slices.DeleteFunc(slices.Compact(uses), func(u use) bool { return subpath.Within(u.path, "/etc") })
}
