package merge

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// backups are the account files as they were before their last edit.
var backups = []string{"/etc/passwd-", "/etc/shadow-", "/etc/group-", "/etc/gshadow-", "/etc/subuid-", "/etc/subgid-", "/etc/.pwd.lock"}

// Etc is the /etc of one deployment.
type Etc struct {
	// Dir is the live tree, and Image a Copy of the image's.
	Dir, Image string
	// Records is the directory for the origins and the notes, on the same
	// filesystem. If it has no origins, Image is used as the origins.
	Records string
	// Shared is the Dir of the shared directories.
	Shared string
	// Seeded lists the files that the installation put in /etc.
	Seeded func() ([]string, error)
	Asides Asides
	Target
}

// Carry creates to.Dir and to.Records by merging to.Image with the node's changes in e.
// The caller must flush them. It returns the same list as Compare.
func (e Etc) Carry(to Etc) ([]api.Change, error) {
	o, due, err := e.outcomeFor(to.Image, to.Target)
	if err != nil {
		return nil, err
	}
	if err := o.result.create(to.Dir); err != nil {
		return nil, err
	}
	displacing, _ := o.steps()
	if err := e.Asides.keepCopies(displacing); err != nil {
		return nil, err
	}
	o.notes.Carried = o.carried()
	if err := cmp.Or(to.saveOrigins(o.origins), o.notesAfter().save(to.Records), o.notes.save(e.Records)); err != nil {
		return nil, err
	}
	return o.changes, to.saveDue(due)
}

// Compare lists what the node has changed, and which of the image's
// changes that holds back. image is the image's /etc.
func (e Etc) Compare(image string) ([]api.Change, error) {
	o, _, err := e.outcomeFor(image, e.Target)
	if err != nil {
		return nil, err
	}
	return o.changes, nil
}

// Copy copies an image's /etc to dst. It adds working defaults, and leaves out the files that identify a machine.
func Copy(dst, image string) error {
	root, err := load(image)
	if err != nil {
		return err
	}
	if err := addDefaults(root.without(identityFiles...).without(updateStamp)); err != nil {
		return err
	}
	return root.create(dst)
}

// Seed lays a user's directory over etc. Its files become root's, and
// directories that etc already has keep their attributes, since the user's were
// made only to hold the files.
func Seed(etc, dir string) error {
	root, err := load(dir)
	if err != nil {
		return err
	}
	_ = root.each(func(e *entry) error {
		e.uid, e.gid, e.locks = 0, 0, 0
		// The label is that of the user's workstation.
		e.xattrs = slices.DeleteFunc(e.xattrs, func(x fileindex.Xattr) bool { return x.Name == label })
		return nil
	})
	return root.overlay(etc, func(*entry, string) error { return nil })
}

// outcomeFor computes the merge with an image's /etc. It also lists the generators that must run afterwards.
func (e Etc) outcomeFor(image string, target Target) (o outcome, due []string, err error) {
	s, err := e.load(image)
	if err != nil {
		return o, nil, err
	}
	due, outputs, err := e.outdated(s)
	if err != nil {
		return o, nil, err
	}
	s.origin.without(cacheFiles...)
	s.node.without(cacheFiles...)
	o, err = e.merge(s, &merger{choice: choice{Mine: outputs}, claims: claims{Target: target}, canMove: s.canMoveInEtc}, outputs)
	return o, due, err
}

// canMoveInEtc is a merger's canMove, for the sides of /etc.
func (s sides) canMoveInEtc(from, to string) bool {
	rel, inEtc := strings.CutPrefix(to, "/etc/")
	dir := path.Dir(rel)
	// The new parent must be a directory in the result, whichever side that comes from.
	free := inEtc && s.next.at(rel) == nil && s.node.at(rel) == nil && s.next.at(dir).isDir() && untouchedOrDirs(s, dir)
	// Do not move a file out of a private directory, which may be all that protects it.
	return free && s.node.openToAll(strings.TrimPrefix(from, "/etc/"))
}

// outcomeInPlace computes the merge with this /etc's own image, as overruled
// by a choice. It lists the same changes as Compare.
func (e Etc) outcomeInPlace(c choice) (outcome, error) {
	s, err := e.load(e.Image)
	if err != nil {
		return outcome{}, err
	}
	_, outputs, err := e.outdated(s)
	if err != nil {
		return outcome{}, err
	}
	return e.merge(s, &merger{choice: c, claims: claims{Target: e.Target}}, append(outputs, absolute(cacheFiles)...))
}

// untouchedOrDirs reports whether the node has put nothing in the way of the image's directory.
func untouchedOrDirs(s sides, dir string) bool {
	for part := range strings.SplitSeq(dir, "/") {
		if s = s.child(part); s.node.isLocked() || !s.node.isDir() && !sameTree(s.origin, s.node) {
			return false
		}
	}
	return true
}

// merge computes an outcome. It leaves the changes at the unlisted paths out of the list.
func (e Etc) merge(s sides, m *merger, unlisted []string) (o outcome, err error) {
	if m.accounts, err = newAccountMerge(s); err != nil {
		return o, err
	}
	if o.notes, err = e.loadNotes(); err != nil {
		return o, err
	}
	m.claims.before = o.notes.Claims
	// /etc itself keeps the node's owner and mode.
	s.origin = s.next.withChildren(s.origin.children)
	// A seeded file that equals the image's counts as edited.
	for name, held := range o.notes.Claims {
		below := strings.TrimPrefix(string(name), "/etc")
		if origin := s.origin.at(below); held.Seeded && !origin.isDir() && sameContent(origin, s.node.at(below)) {
			s.origin.put(below, origin.withUnknownContent())
		}
	}
	o.sides, o.merger = s, m
	o.result, o.origins = m.mergeDir(s)
	// Copy the result's directories before adding the moved files, since the origins may share them.
	o.result = union(o.result, o.result)
	for _, moved := range m.moves {
		o.result.put(strings.TrimPrefix(moved.name, "/etc"), moved.entry)
	}
	m.changes = slices.DeleteFunc(m.changes, func(c api.Change) bool {
		return subpath.Within(c.Path, unlisted...) || subpath.Within(c.Path, backups...)
	})
	m.changes = append(m.changes, m.inUse(nil, nil)...)
	return o, nil
}

// loadNotes makes the first notes from the list of seeded files. It leaves
// out the account files, which are merged line by line.
func (e Etc) loadNotes() (notes, error) {
	n, err := loadNotes(e.Records)
	if err != nil || n.Format != 0 || e.Seeded == nil {
		return n, err
	}
	seeded, err := e.Seeded()
	n.Claims = map[rawText]claim{}
	for _, name := range seeded {
		if _, isAccounts := accountFiles[strings.TrimPrefix(name, "/etc/")]; !isAccounts {
			n.Claims[rawText(name)] = claim{Seeded: true}
		}
	}
	return n, err
}

func (e Etc) load(image string) (s sides, err error) {
	var originErr, nodeErr, nextErr error
	s.name = "/etc"
	s.origin, originErr = e.loadOrigins()
	s.node, nodeErr = loadHashed(e.Dir)
	s.next, nextErr = loadHashed(image)
	if err := cmp.Or(originErr, nodeErr, nextErr); err != nil {
		return s, err
	}
	s.origin.without(identityFiles...).without(updateStamp)
	s.node.without(updateStamp)
	return s, addDefaults(s.next.without(identityFiles...).without(updateStamp))
}

func (e Etc) loadOrigins() (*entry, error) {
	root, err := readOrigins(originsList, e.Records)
	// Accounts merge line by line, so their origins have content.
	for name := range accountFiles {
		if file := root.child(name); err == nil && file.isFile() {
			file.data, err = os.ReadFile(filepath.Join(e.Records, name))
		}
	}
	if err == nil || fault.IsIO(err) {
		return root, err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		logrus.Warnf("the record of which changes by earlier images /etc has held back is lost: %v", err)
	}
	return loadHashed(e.Image)
}

func (e Etc) saveOrigins(root *entry) error {
	if err := os.MkdirAll(e.Records, 0o700); err != nil {
		return err
	}
	for name := range accountFiles {
		data, err := root.child(name).read()
		if err == nil {
			err = record.WriteFile(filepath.Join(e.Records, name), data, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return saveOrigins(originsList, e.Records, root)
}

// absolute turns paths relative to /etc into absolute ones.
func absolute(names []string) (paths []string) {
	for _, name := range names {
		paths = append(paths, "/etc/"+name)
	}
	return paths
}
