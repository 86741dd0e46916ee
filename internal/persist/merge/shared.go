package merge

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// PackageDatabases describe the image, so they are its own although they are under /var.
var PackageDatabases = []string{"/var/lib/dpkg", "/var/lib/rpm", "/var/lib/pacman", "/var/db/pkg"}

// Alternatives is the one part of a package database that the node may change.
const Alternatives = "/var/lib/dpkg/alternatives"

// sharedIdentityFiles is identityFiles for the shared directories.
var sharedIdentityFiles = []string{
	"/var/lib/systemd/random-seed", "/var/lib/systemd/credential.secret", "/var/lib/urandom/random-seed",
	"/var/lib/random-seed", "/var/lib/dbus/machine-id",
}

// alwaysFollowed holds no database, but describes the image from an application's directory.
var alwaysFollowed = []string{
	Alternatives, "/var/lib/alternatives", "/var/lib/ca-certificates", "/var/lib/selinux", "/var/lib/systemd/catalog",
	"/var/lib/systemd/deb-systemd-helper-enabled", "/var/lib/systemd/deb-systemd-user-helper-enabled",
}

// neverListed is what every running system writes, and nobody wants the image's version of.
var neverListed = []string{"/var/log", "/var/cache", "/var/tmp", "/var/backups", "/var/lib/ca-certificates", "/var/lib/systemd/catalog"}

// The plan is the origins as they will be once a merge in place is complete.
var originsList, planList = fileindex.Named("origins"), fileindex.Named("plan")

// Shared is the directories that all deployments share. They are merged in place.
type Shared struct {
	// Dir holds each of them under its own path. Records is a directory on the same filesystem.
	Dir, Records string
	// Follow lists more paths that go by the rule in an application's directory.
	Follow []string
	// KeepDropped leaves in place what the image no longer has.
	KeepDropped bool
	// Earlier lists the images that put files here and left no origins, the oldest first.
	Earlier []Earlier
}

// Earlier is an image that only a file index tells of. At gives each shared directory's path in there.
type Earlier struct {
	Index string
	At    map[string]string
}

// Image maps the path of each shared directory to where an image's copy of it is.
type Image map[string]string

// Compare lists what the node has changed of the image's paths, and writes nothing.
func (s Shared) Compare(image Image) ([]api.Change, error) {
	p, err := s.plan(image, Choice{})
	return p.changes, err
}

// Merge brings the directories to the image, and returns what Compare would have.
// If it is cut short, the next one takes up from there, whatever its image.
func (s Shared) Merge(image Image, choice Choice) ([]api.Change, error) {
	p, err := s.plan(image, choice)
	if err != nil {
		return nil, err
	}
	for name := range image {
		if err := os.MkdirAll(filepath.Dir(s.Dir+name), 0o755); err != nil {
			return nil, err
		}
	}
	if err := s.save(p.before); err != nil {
		return nil, err
	}
	if err := saveOrigins(planList, s.Records, p.after); err != nil {
		return nil, err
	}
	if err := apply(s.Dir, filepath.Join(s.Records, "staging"), p.steps); err != nil {
		return nil, err
	}
	return p.changes, s.save(p.after)
}

// Record saves the origins, with those of the earlier images.
func (s Shared) Record() error {
	origins, _, err := s.load(nil)
	if err != nil {
		return err
	}
	return s.save(origins)
}

// load gives nil for an index that is lost or damaged.
func (e Earlier) load() (*entry, error) {
	dirs := slices.Collect(maps.Values(e.At))
	whole, err := readList(fileindex.Files, e.Index, func(name string) bool { return within("/"+name, dirs...) })
	if err != nil {
		return nil, unknownOrigins(err)
	}
	image := newHolder()
	for name, dir := range e.At {
		image.put(name, whole.at(dir))
	}
	return image.without(sharedIdentityFiles...).without(PackageDatabases...), nil
}

type sharedPlan struct {
	before, after *entry // the origins
	steps         []step
	changes       []api.Change
}

func (s Shared) plan(image Image, choice Choice) (p sharedPlan, err error) {
	next, err := image.load()
	if err != nil {
		return p, err
	}
	origins, node, err := s.load(next)
	if err != nil {
		return p, err
	}
	// The union is a copy of the directories, in which the new origins can be put.
	p.before, p.after = origins, union(origins, origins)
	m := merger{Choice: choice, follow: slices.Concat(alwaysFollowed, s.Follow), keepDropped: s.KeepDropped}
	for _, name := range slices.Sorted(maps.Keys(image)) {
		dir := sides{name: name, node: node.at(name), next: next.at(name)}
		// With the whole directory gone, it starts anew.
		if dir.node != nil {
			dir.origin = origins.at(name)
		}
		result, origin := m.merge(dir)
		p.after.put(name, origin)
		p.steps = append(p.steps, planSteps(name[1:], dir.node, result)...)
	}
	p.changes = slices.DeleteFunc(m.changes, func(c api.Change) bool { return within(c.Path, neverListed...) })
	return p, nil
}

func (image Image) load() (*entry, error) {
	root := newHolder()
	for name, dir := range image {
		tree, err := load(dir)
		if errors.Is(err, fs.ErrNotExist) {
			tree = &entry{mode: unix.S_IFDIR | 0o755, children: map[string]*entry{}}
		} else if err != nil {
			return nil, err
		}
		root.put(name, tree)
	}
	dpkg := filepath.Dir(Alternatives)
	database, alternatives := root.at(dpkg), root.at(Alternatives)
	root.without(sharedIdentityFiles...).without(PackageDatabases...)
	if alternatives.isDir() {
		root.put(dpkg, database.withChildren(map[string]*entry{strings.TrimPrefix(Alternatives, dpkg+"/"): alternatives}))
	}
	return root, root.each((*entry).hash)
}

// load reads the origins, and the node's files at their paths and at the image's.
func (s Shared) load(image *entry) (origins, node *entry, err error) {
	if origins, err = s.read(originsList); err != nil {
		return nil, nil, err
	}
	plan, err := s.read(planList)
	if err != nil {
		return nil, nil, err
	}
	earlier := make([]*entry, len(s.Earlier))
	for i, e := range s.Earlier {
		if earlier[i], err = e.load(); err != nil {
			return nil, nil, err
		}
	}
	if node, err = loadAlong(s.Dir, append([]*entry{origins, plan, image}, earlier...)...); err != nil || node == nil {
		return newHolder(), nil, err
	}
	if plan != nil {
		origins = reached(origins, node, plan)
	}
	origins = union(origins, newHolder())
	// Such an image added what was missing, and replaced nothing.
	for _, old := range earlier {
		origins = union(origins, old)
		origins = reached(origins, node, union(old, origins))
	}
	return origins, node, nil
}

// read gives nil for a list that is absent or damaged.
func (s Shared) read(list fileindex.List) (*entry, error) {
	root, err := readOrigins(list, s.Records)
	// A filesystem that awaits its journal or e2fsck says nothing of the list.
	if errors.Is(err, unix.EUCLEAN) || errors.Is(err, unix.EBADMSG) {
		return nil, fmt.Errorf("%w: a boot mends the data partition, and so does osupgrade repair --data", err)
	} else if err != nil {
		return nil, unknownOrigins(err)
	}
	return root, nil
}

// unknownOrigins passes over all but a failure to read. The files then count as the node's.
func unknownOrigins(err error) error {
	if fault.IsIO(err) {
		return err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		logrus.Warnf("what an earlier image put in the shared directories is not known, so it counts as this node's: %v", err)
	}
	return nil
}

// save ends any plan.
func (s Shared) save(origins *entry) error {
	if err := os.MkdirAll(s.Records, 0o700); err != nil {
		return err
	}
	if err := saveOrigins(originsList, s.Records, origins); err != nil {
		return err
	}
	return planList.Remove(s.Records)
}
