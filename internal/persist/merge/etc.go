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
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// backups are the account files as they were before their last edit.
var backups = []string{"/etc/passwd-", "/etc/shadow-", "/etc/group-", "/etc/gshadow-", "/etc/subuid-", "/etc/subgid-", "/etc/.pwd.lock"}

// Etc is the /etc of one deployment.
type Etc struct {
	// Dir is the live tree, and Image a Copy of the image's.
	Dir, Image string
	// Records is a directory on the same filesystem. Without it, Image is the origins.
	Records string
	// Shared is the Dir of the shared directories.
	Shared string
}

// Carry creates to.Dir and to.Records, from to.Image and the node's changes in e.
// They are for the caller to flush. It returns what Compare would have.
func (e Etc) Carry(to Etc) ([]api.Change, error) {
	p, err := e.planFor(to.Image)
	if err != nil {
		return nil, err
	}
	if err := p.result.create(to.Dir); err != nil {
		return nil, err
	}
	if err := to.saveOrigins(p.origins); err != nil {
		return nil, err
	}
	return p.changes, to.saveDue(p.due)
}

// Compare lists what the node has changed, and what it holds back of the image's /etc.
func (e Etc) Compare(image string) ([]api.Change, error) {
	p, err := e.planFor(image)
	return p.changes, err
}

// Settle carries out a choice in place, and returns what Compare would have before.
func (e Etc) Settle(choice Choice) ([]api.Change, error) {
	s, err := e.load(e.Image)
	if err != nil {
		return nil, err
	}
	// The caches stay as the node has them, with their origins.
	choice.Mine = append(slices.Clone(choice.Mine), absolute(cacheFiles)...)
	p, err := mergeEtc(s, merger{Choice: choice}, absolute(cacheFiles))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(e.Records, 0o700); err != nil {
		return nil, err
	}
	if err := apply(e.Dir, filepath.Join(e.Records, "staging"), planSteps(".", s.node, p.result)); err != nil {
		return nil, err
	}
	return p.changes, e.saveOrigins(p.origins)
}

// Copy creates dst as an image's /etc, with working defaults and no identity.
func Copy(dst, image string) error {
	root, err := load(image)
	if err != nil {
		return err
	}
	return withDefaults(root.without(identityFiles...).without(updateStamp)).create(dst)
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

type etcPlan struct {
	result, origins *entry
	changes         []api.Change
	// due lists the generators that have to run.
	due []string
}

func (e Etc) planFor(image string) (etcPlan, error) {
	s, err := e.load(image)
	if err != nil {
		return etcPlan{}, err
	}
	due, outputs, err := e.outdated(s)
	if err != nil {
		return etcPlan{}, err
	}
	s.origin.without(cacheFiles...)
	s.node.without(cacheFiles...)
	m := merger{Choice: Choice{Mine: outputs}, canMove: func(name string) bool {
		rel, inEtc := strings.CutPrefix(name, "/etc/")
		dir := path.Dir(rel)
		// Its directory must be one in the result, whichever side that comes from.
		return inEtc && s.next.at(rel) == nil && s.node.at(rel) == nil && s.next.at(dir).isDir() && untouchedOrDirs(s, dir)
	}}
	p, err := mergeEtc(s, m, outputs)
	p.due = due
	return p, err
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

// mergeEtc lists no change at the unlisted paths.
func mergeEtc(s sides, m merger, unlisted []string) (p etcPlan, err error) {
	if m.accounts, err = newAccountMerge(s); err != nil {
		return p, err
	}
	// The directory itself is the node's.
	s.origin = s.next.withChildren(s.origin.children)
	p.result, p.origins = m.mergeDir(s)
	// The result may share directories with the origins, which must not get these files.
	p.result = union(p.result, p.result)
	for _, moved := range m.moves {
		p.result.put(strings.TrimPrefix(moved.name, "/etc"), moved.entry)
	}
	p.changes = slices.DeleteFunc(m.changes, func(c api.Change) bool { return within(c.Path, unlisted...) || within(c.Path, backups...) })
	return p, nil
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
	withDefaults(s.next.without(identityFiles...).without(updateStamp))
	return s, nil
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
		logrus.Warnf("what /etc held back from earlier images is not known: %v", err)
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

// absolute turns paths below /etc into those that the rule uses.
func absolute(names []string) (paths []string) {
	for _, name := range names {
		paths = append(paths, "/etc/"+name)
	}
	return paths
}
