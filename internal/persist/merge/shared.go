package merge

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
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
	Asides  Asides
	Target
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
	o, err := s.outcome(image, choice{})
	if err != nil {
		return nil, err
	}
	return listed(o.changes), nil
}

func listed(changes []api.Change) []api.Change {
	return slices.DeleteFunc(changes, func(c api.Change) bool { return subpath.Within(c.Path, neverListed...) })
}

// Merge brings the directories to the image, and returns what Compare would have.
// If it is cut short, the next one takes up from there, whatever its image.
func (s Shared) Merge(image Image) ([]api.Change, error) {
	if err := s.Asides.Recover(); err != nil {
		return nil, err
	}
	for name := range image {
		if err := os.MkdirAll(filepath.Dir(s.Dir+name), 0o755); err != nil {
			return nil, err
		}
	}
	o, err := s.outcome(image, choice{})
	if err != nil {
		return nil, err
	}
	// A claim has to be on the disk before the origin moves on, and stays until its file is set aside.
	during, after := o.notes, o.notesAfter()
	during.Claims = maps.Clone(after.Claims)
	maps.Insert(during.Claims, maps.All(o.notes.Claims))
	after.Builds, after.Follow = o.builds(), s.Follow
	if err := cmp.Or(s.save(o.origin), during.save(s.Records), saveOrigins(planList, s.Records, o.origins)); err != nil {
		return nil, err
	}
	displacing, others := o.steps()
	if _, err := s.Asides.displace(api.AsideMerge, s.ID, displacing); err != nil {
		return nil, err
	}
	if err := apply(s.Dir, filepath.Join(s.Records, "staging"), others); err != nil {
		return nil, err
	}
	return listed(o.changes), cmp.Or(s.save(o.origins), after.save(s.Records))
}

// FollowsAsBefore reports whether the last Merge had the same Follow.
func (s Shared) FollowsAsBefore() bool {
	n, err := loadNotes(s.Records)
	return err == nil && slices.Equal(n.Follow, s.Follow)
}

// builds gives the release that each application's directory has its image's files from, after the merge.
func (o outcome) builds() map[rawText]string {
	builds := map[rawText]string{}
	for _, parent := range applicationParents {
		for _, name := range names(o.next.at(parent)) {
			builds[rawText(path.Join(parent, name))] = o.claims.Version
		}
	}
	for _, app := range o.applications {
		if app.differs {
			builds[rawText(app.path)] = o.notes.Builds[rawText(app.path)]
		}
	}
	return builds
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
	whole, err := readList(fileindex.Files, e.Index, func(name string) bool { return subpath.Within("/"+name, dirs...) })
	if err != nil {
		return nil, unknownOrigins(err)
	}
	image := newHolder()
	for name, dir := range e.At {
		image.put(name, whole.at(dir))
	}
	return image.without(sharedIdentityFiles...).without(PackageDatabases...), nil
}

func (s Shared) outcome(image Image, c choice) (o outcome, err error) {
	o.name = "/"
	if o.next, err = image.load(); err != nil {
		return o, err
	}
	if o.origin, o.node, err = s.load(o.next); err != nil {
		return o, err
	}
	if o.notes, err = loadNotes(s.Records); err != nil {
		return o, err
	}
	o.node = cmp.Or(o.node, newHolder())
	o.merger = &merger{choice: c, claims: claims{Target: s.Target, before: o.notes.Claims}, follow: slices.Concat(alwaysFollowed, s.Follow), keepDropped: s.KeepDropped}
	// A union is a copy of the directories, in which the new entries can be put.
	o.result, o.origins = union(o.node, o.node), union(o.origin, o.origin)
	for _, name := range slices.Sorted(maps.Keys(image)) {
		dir := sides{name: name, node: o.node.at(name), next: o.next.at(name)}
		// With the whole directory gone, it starts anew.
		if dir.node != nil {
			dir.origin = o.origin.at(name)
		}
		result, origin := o.merge(dir)
		o.result.put(name, result)
		o.origins.put(name, origin)
	}
	o.changes = append(o.changes, o.inUse(s.Follow, o.notes.Builds)...)
	return o, nil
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
