package merge

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// applicationParents are where each application has a directory of its own.
var applicationParents = []string{"/var/lib", "/var/log", "/var/cache", "/var/spool", "/var/opt", "/var", "/srv"}

func isApplicationDir(name string) bool {
	return slices.Contains(applicationParents, path.Dir(name)) && !slices.Contains(applicationParents, name) && !subpath.Within(name, PackageDatabases...)
}

// alwaysFollowed lists directories that follow the image although they are in an application's directory.
// They hold no database: images use them to give an application its instructions.
var alwaysFollowed = []string{
	"/var/lib/alternatives", "/var/lib/ca-certificates", "/var/lib/selinux", "/var/lib/systemd/catalog", "/var/lib/systemd/linger",
	"/var/lib/systemd/deb-systemd-helper-enabled", "/var/lib/systemd/deb-systemd-user-helper-enabled",
	"/var/spool/cron/crontabs",
	"/var/lib/rancher/k3s/server/manifests", "/var/lib/rancher/k3s/agent/images",
	"/var/lib/rancher/rke2/server/manifests", "/var/lib/rancher/rke2/agent/images",
}

// journalSuffixes end the names of the files that SQLite keeps beside a database.
var journalSuffixes = []string{"-wal", "-shm", "-journal"}

// databaseOf returns the database that a journal belongs to. It returns any other name unchanged.
func databaseOf(name string) string {
	for _, suffix := range journalSuffixes {
		name = strings.TrimSuffix(name, suffix)
	}
	return name
}

// nodeHasWritten reports whether the node has made, changed, deleted or locked anything at or below a path. An empty
// directory or a new owner does not count, since systemd makes those for a service before it first runs.
func nodeHasWritten(origin, node *entry) bool {
	switch {
	case node == nil:
		return len(names(origin)) > 0
	case node.unreadChildren, node.isLocked():
		return true
	case !node.isDir():
		return !sameContent(origin, node)
	}
	return slices.ContainsFunc(names(origin, node), func(name string) bool {
		was, mine := origin.child(name), node.child(name)
		return mine == nil && was.unlessPlaceholder() != nil || nodeHasWritten(was, mine)
	})
}

// databaseInUse reports whether a file is a SQLite database or one of its journals, and the node has
// written to one of those. Wherever they are, they only make sense together.
func databaseInUse(dir sides, name string) bool {
	name = databaseOf(name)
	if !dir.node.child(name).isFile() {
		return false
	}
	hasJournal, inUse := false, nodeHasWritten(dir.origin.child(name), dir.node.child(name))
	for _, suffix := range journalSuffixes {
		mine := dir.node.child(name + suffix)
		hasJournal = hasJournal || mine.isFile() || dir.next.child(name+suffix).isFile()
		inUse = inUse || mine.isFile() && nodeHasWritten(dir.origin.child(name+suffix), mine)
	}
	return hasJournal && inUse
}

// application is an application's directory, or a database, that the node has written to. A merge
// does not change it, since the data must never become a mix of two builds.
type application struct {
	path string
	// withheld counts the image's new files that the node does not get. newPaths lists
	// what to add to the setting follow in order to get them.
	withheld int
	newPaths []string
	// differs is set if this image's files are not the ones that the node's were made from.
	differs bool
}

func (m *merger) newApplication(s sides) *application {
	app := &application{path: s.name}
	if s.next != nil && !subpath.Within(s.name, m.follow...) {
		m.applications = append(m.applications, app)
	}
	return app
}

func (m *merger) frozen(s sides) bool { return s.app != nil && !subpath.Within(s.name, m.follow...) }

// mergeFrozen merges a path in an application's directory. It adds only directories that
// the image ships empty, and the parents of a path that is in follow.
func (m *merger) mergeFrozen(s sides) (result, origin *entry) {
	was := s.origin.unlessPlaceholder()
	leadsToFollowed := slices.ContainsFunc(m.follow, func(name string) bool {
		return subpath.Within(name, s.name) && s.next.at(strings.TrimPrefix(name, s.name)) != nil
	})
	switch isNew := s.node == nil && was == nil && s.next != nil; {
	case s.node.isLocked():
	case s.node.isDir() && (s.next == nil || s.next.isDir()), s.node == nil && s.next.isDir() && leadsToFollowed:
		if s.unwritten == "" && s.name != s.app.path && !nodeHasWritten(s.origin, s.node) {
			s.unwritten = s.name
		}
		return m.mergeDir(s)
	case isNew && s.next.files() == 0:
		return s.next, s.next
	case isNew:
		s.app.withheld += s.next.files()
		if name := cmp.Or(s.unwritten, s.name); !subpath.Within(name, s.app.newPaths[max(0, len(s.app.newPaths)-1):]...) {
			s.app.newPaths = append(s.app.newPaths, name)
		}
	}
	s.app.differs = s.app.differs || fingerprint(was) != fingerprint(s.next)
	return s.node, s.origin
}

// inUse returns one change for each application. builds has the version of the
// image that each directory was last entirely taken from.
func (m *merger) inUse(follow []string, builds map[rawText]string) (changes []api.Change) {
	for _, app := range m.applications {
		c := api.Change{Path: app.path, Kind: api.InUse, Differs: app.differs, Withheld: app.withheld}
		if app.differs {
			c.From = builds[rawText(app.path)]
		}
		if app.withheld > 0 && m.follow != nil {
			list, _ := json.Marshal(slices.Concat(follow, fewPaths(app.newPaths))) // JSON is YAML
			c.Follow = "follow: " + string(list)
		}
		changes = append(changes, c)
	}
	return changes
}

// fewPaths returns the paths, or their common parent if there are too many for one line.
func fewPaths(paths []string) []string {
	if len(paths) <= 4 {
		return paths
	}
	dir := paths[0]
	for _, name := range paths {
		for !subpath.Within(name, dir) {
			dir = path.Dir(dir)
		}
	}
	return []string{dir}
}
