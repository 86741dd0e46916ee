// Package etcmerge carries a node's state across images: it merges /etc from
// three trees, and adds an image's new paths to /var.
//
// Nothing here follows a link inside a tree, and owners, modes, times and xattrs
// are kept. Only AddMissing flushes: the other functions are for a temporary
// directory that the caller flushes and renames.
package etcmerge

import (
	"cmp"
	"errors"
	"path"
	"slices"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// identityFiles tell one node from another, and so never come from an image.
var identityFiles = []string{
	"machine-id",
	"ssh/ssh_host_*key*",
	"dropbear/dropbear_*_host_key*",
	"random-seed",
}

// cacheFiles are rebuilt from /usr on the node, which looks like an edit. Kept, they
// would describe the old image's files for ever.
var cacheFiles = []string{"ld.so.cache", "udev/hwdb.bin"}

// Without this stamp systemd runs ldconfig, sysusers and the like again, however
// old the new image's /usr claims to be.
const updateStamp = ".updated"

// Merge creates dst from base, the /etc of the image that the node has been
// running; node, its live /etc; and next, the /etc of the new image. The node's
// changes win, and all else follows the new image.
//
// It returns the paths, relative to /etc, that both sides changed in different
// ways. An account is named as "passwd (name)".
func Merge(dst, base, node, next string) (conflicts []string, err error) {
	merged, conflicts, err := plan(base, node, next)
	if err != nil {
		return nil, err
	}
	return conflicts, merged.create(dst)
}

// Conflicts returns what Merge would, and writes nothing.
func Conflicts(base, node, next string) ([]string, error) {
	_, conflicts, err := plan(base, node, next)
	return conflicts, err
}

// Copy creates dst as an image's /etc without the machine id, host keys and
// random seeds.
func Copy(dst, image string) error {
	root, err := load(image)
	if err != nil {
		return err
	}
	return root.without(identityFiles...).without(updateStamp).create(dst)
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
		e.uid, e.gid = 0, 0
		// The label is that of the user's workstation.
		e.xattrs = slices.DeleteFunc(e.xattrs, func(x fileindex.Xattr) bool { return x.Name == "security.selinux" })
		return nil
	})
	return root.overlay(etc, func(*entry, string) error { return nil })
}

func plan(baseDir, nodeDir, nextDir string) (*entry, []string, error) {
	base, baseErr := loadHashed(baseDir)
	node, nodeErr := loadHashed(nodeDir)
	next, nextErr := loadHashed(nextDir)
	if err := errors.Join(baseErr, nodeErr, nextErr); err != nil {
		return nil, nil, err
	}
	base.without(identityFiles...).without(cacheFiles...).without(updateStamp)
	node.without(cacheFiles...).without(updateStamp)
	next.without(identityFiles...).without(updateStamp)

	var m merger
	merged := m.mergeDir("", base, node, next)
	return merged, m.conflicts, m.err
}

type merger struct {
	conflicts []string
	err       error
}

func (m *merger) merge(name string, base, node, next *entry) *entry {
	switch {
	case sameTree(base, node):
		return next
	case sameTree(base, next), sameTree(node, next):
		return node
	case (node == nil || node.isDir()) && (next == nil || next.isDir()) && (base.isDir() || node != nil && next != nil):
		return m.mergeDir(name, base, node, next)
	case node.isFile() && next.isFile() && accountFiles[name] != nil:
		return m.mergeAccounts(name, base, node, next)
	}
	m.conflicts = append(m.conflicts, name)
	return node
}

// mergeDir goes file by file even where one side removed the directory:
// "systemctl disable" removes one with its last link, and that must not hide the
// next link that an image puts there.
func (m *merger) mergeDir(name string, base, node, next *entry) *entry {
	children := map[string]*entry{}
	for _, c := range names(base, node, next) {
		if e := m.merge(path.Join(name, c), base.child(c), node.child(c), next.child(c)); e != nil {
			children[c] = e
		}
	}
	attributes := m.mergeAttributes(name, base, node, next)
	if attributes == nil && len(children) == 0 {
		return nil
	}
	dir := *cmp.Or(attributes, node, next)
	dir.children = children
	return &dir
}

func (m *merger) mergeAttributes(name string, base, node, next *entry) *entry {
	if same(base, node) {
		return next
	}
	if !same(base, next) && !same(node, next) {
		m.conflicts = append(m.conflicts, path.Clean(name))
	}
	return node
}
