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

// PackageDatabases describe the image, so they belong to it and are not shared, although they are under /var.
var PackageDatabases = []string{"/var/lib/dpkg", "/var/lib/rpm", "/var/lib/pacman", "/var/db/pkg"}

// Alternatives is the one part of a package database that the node may change.
const Alternatives = "/var/lib/dpkg/alternatives"

// sharedIdentityFiles is identityFiles for the shared directories.
var sharedIdentityFiles = []string{
	"/var/lib/systemd/random-seed", "/var/lib/systemd/credential.secret", "/var/lib/urandom/random-seed",
	"/var/lib/random-seed", "/var/lib/dbus/machine-id",
}

// neverListed holds what every running system writes. Changes there are not worth listing.
var neverListed = []string{"/var/log", "/var/cache", "/var/tmp", "/var/backups", "/var/lib/ca-certificates", "/var/lib/systemd/catalog"}

// planList exists during a merge in place. It holds the origins as they will be once the merge is complete.
var originsList, planList = fileindex.Named("origins"), fileindex.Named("plan")

// Shared is the directories that all deployments share. They are merged in place.
type Shared struct {
	// Dir holds each of them under its own path. Records is a directory on the same filesystem.
	Dir, Records string
	// Follow lists more paths that are merged as usual although they are in an application's directory.
	Follow []string
	// KeepDropped keeps the files that the image no longer has.
	KeepDropped bool
	// Earlier lists the images that put files here and left no origins, the oldest first.
	Earlier []Earlier
	Asides  Asides
	Target
}

// Earlier is an image that is known only from its file index. At maps each shared directory to its path in that image.
type Earlier struct {
	Index string
	At    map[string]string
}

// Image maps the path of each shared directory to where an image's copy of it is.
type Image map[string]string

// Compare lists the image's paths that the node has changed. It writes nothing.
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

// Merge brings the directories up to date with the image, and returns the same list as Compare. If it
// is interrupted, the next Merge continues from there, even with another image.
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
	// Save the new claims before any origin is updated, and keep the old ones until their files have been set aside.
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

// builds returns the new value of notes.Builds.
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

// load returns nil if the index is missing or damaged.
func (e Earlier) load() (*entry, error) {
	dirs := slices.Collect(maps.Values(e.At))
	whole, err := readList(fileindex.Files, e.Index, func(name string) bool { return subpath.Within("/"+name, dirs...) })
	if err != nil {
		return nil, unknownOrigins(err)
	}
	image := newPlaceholder()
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
	o.node = cmp.Or(o.node, newPlaceholder())
	o.merger = &merger{choice: c, claims: claims{Target: s.Target, before: o.notes.Claims}, follow: slices.Concat(alwaysFollowed, s.Follow), keepDropped: s.KeepDropped}
	// The union of a tree with itself copies its directories, so that the new entries can be put into them.
	o.result, o.origins = union(o.node, o.node), union(o.origin, o.origin)
	for _, name := range slices.Sorted(maps.Keys(image)) {
		dir := sides{name: name, node: o.node.at(name), next: o.next.at(name)}
		// If the node lacks the whole directory, it gets the image's again, and no origin applies.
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
	root := newPlaceholder()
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
	if node, err = loadGuided(s.Dir, append([]*entry{origins, plan, image}, earlier...)...); err != nil || node == nil {
		return newPlaceholder(), nil, err
	}
	if plan != nil {
		origins = advanceOrigins(origins, node, plan)
	}
	origins = union(origins, newPlaceholder())
	// An older init only added missing files, and never replaced one.
	for _, old := range earlier {
		origins = union(origins, old)
		origins = advanceOrigins(origins, node, union(old, origins))
	}
	return origins, node, nil
}

// read returns nil if the list is missing or damaged.
func (s Shared) read(list fileindex.List) (*entry, error) {
	root, err := readOrigins(list, s.Records)
	// These errors mean that the filesystem needs its journal replayed or e2fsck, not that the list is damaged.
	if errors.Is(err, unix.EUCLEAN) || errors.Is(err, unix.EBADMSG) {
		return nil, fmt.Errorf("%w: to repair the data partition, boot the node or run osupgrade repair --data", err)
	} else if err != nil {
		return nil, unknownOrigins(err)
	}
	return root, nil
}

// unknownOrigins ignores every error but an I/O error. Files whose origins are lost count as the node's own.
func unknownOrigins(err error) error {
	if fault.IsIO(err) {
		return err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		logrus.Warnf("the record of the files that an earlier image put in the shared directories is lost, so they count as this node's own: %v", err)
	}
	return nil
}

// save writes the origins, and deletes the plan.
func (s Shared) save(origins *entry) error {
	if err := os.MkdirAll(s.Records, 0o700); err != nil {
		return err
	}
	if err := saveOrigins(originsList, s.Records, origins); err != nil {
		return err
	}
	return planList.Remove(s.Records)
}
