package merge

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// entry is a file of any type. A nil entry is a file that is absent.
type entry struct {
	mode     uint32 // type and permissions, as stat gives them
	uid, gid uint32
	device   uint64
	mtime    unix.Timespec
	target   string
	xattrs   []fileindex.Xattr // sorted by name
	// locks holds the flags of chattr +i and +a.
	locks    uint32
	children map[string]*entry
	// unreadChildren is set if a directory has children that were not read.
	unreadChildren bool
	// placeholder marks a directory in the origins that has no origin itself, and only holds its children.
	placeholder bool

	size   int64
	sum    fileindex.Sum // set by hash
	source string        // the file that holds the content
	data   []byte        // the content, when there is no source
}

// An entry has three parts, which are merged separately.
type (
	content struct {
		sum    fileindex.Sum
		target string
		device uint64
	}
	owner struct{ uid, gid uint32 }
	// access is one part, since an ACL repeats the mode.
	access struct {
		mode   uint32
		xattrs string
	}
)

// label is the SELinux label. The policy sets it, so a different one is not a change by the node.
const label = "security.selinux"

func (e *entry) contentPart() content { return content{e.sum, e.target, e.device} }
func (e *entry) ownerPart() owner     { return owner{e.uid, e.gid} }

func (e *entry) accessPart() access {
	a := access{mode: e.mode}
	for _, x := range e.xattrs {
		if x.Name != label {
			a.xattrs += fmt.Sprintf("%q", x)
		}
	}
	return a
}

// compose makes an entry from one part of each of three.
func compose(content, owner, access *entry) *entry {
	e := *content
	e.uid, e.gid, e.mode, e.xattrs = owner.uid, owner.gid, access.mode, access.xattrs
	return &e
}

func (e *entry) is(kind uint32) bool { return e != nil && e.mode&unix.S_IFMT == kind }
func (e *entry) isDir() bool         { return e.is(unix.S_IFDIR) }
func (e *entry) isFile() bool        { return e.is(unix.S_IFREG) }
func (e *entry) isLocked() bool      { return e != nil && e.locks != 0 }

func sameType(a, b *entry) bool { return a != nil && b.is(a.mode&unix.S_IFMT) }

func (e *entry) child(name string) *entry {
	if e == nil {
		return nil
	}
	return e.children[name]
}

// at finds the entry at a path below e.
func (e *entry) at(name string) *entry {
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		e = e.child(part)
	}
	return e
}

// withChildren returns a copy of a directory with other children.
func (e *entry) withChildren(children map[string]*entry) *entry {
	dir := *e
	dir.children = children
	return &dir
}

// bareDir returns a copy of a directory without its children, or nil if e is not a real directory.
func (e *entry) bareDir() *entry {
	if !e.isDir() || e.placeholder {
		return nil
	}
	dir := e.withChildren(nil)
	dir.unreadChildren = false
	return dir
}

// files counts all but the directories at and below e.
func (e *entry) files() (count int) {
	_ = e.each(func(e *entry) error {
		if !e.isDir() {
			count++
		}
		return nil
	})
	return count
}

// withData returns a copy of a file with other content.
func (e *entry) withData(data []byte) *entry {
	file := *e
	file.source, file.data, file.size, file.sum = "", data, int64(len(data)), fileindex.SumOf(data)
	return &file
}

// names lists, in order, the children that any of the entries has.
func names(entries ...*entry) []string {
	var all []string
	for _, e := range entries {
		if e != nil {
			all = slices.AppendSeq(all, maps.Keys(e.children))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// eachChild calls do with the name of each child that any of the entries
// has, and collects the results that are not nil.
func eachChild(do func(name string) *entry, entries ...*entry) map[string]*entry {
	children := map[string]*entry{}
	for _, name := range names(entries...) {
		if e := do(name); e != nil {
			children[name] = e
		}
	}
	return children
}

// same compares two entries without their children. It ignores times, which every image build changes.
func same(a, b *entry) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.contentPart() == b.contentPart() && sameRights(a, b)
}

func sameRights(a, b *entry) bool {
	return a.ownerPart() == b.ownerPart() && a.accessPart() == b.accessPart()
}

func sameContent(a, b *entry) bool { return sameType(a, b) && a.contentPart() == b.contentPart() }

// fingerprint is equal for trees that are the same.
func fingerprint(e *entry) string {
	if e == nil {
		return "absent"
	}
	parts := fmt.Appendf(nil, "%v %v %v", e.contentPart(), e.ownerPart(), e.accessPart())
	for _, name := range names(e) {
		parts = fmt.Appendf(parts, " %q %s", name, fingerprint(e.children[name]))
	}
	sum := fileindex.SumOf(parts)
	return fmt.Sprintf("%x", sum[:16])
}

func sameTree(a, b *entry) bool {
	return same(a, b) && (a == nil || a.unreadChildren == b.unreadChildren && a.locks == b.locks && maps.EqualFunc(a.children, b.children, sameTree))
}

// without removes the paths that match a pattern.
func (e *entry) without(patterns ...string) *entry {
	for _, pattern := range patterns {
		head, rest, nested := strings.Cut(strings.Trim(pattern, "/"), "/")
		for _, name := range names(e) {
			if ok, _ := path.Match(head, name); !ok && head != name {
				continue
			}
			if nested {
				e.children[name].without(rest)
			} else {
				delete(e.children, name)
			}
		}
	}
	return e
}

func (e *entry) each(visit func(*entry) error) error {
	if err := visit(e); err != nil {
		return err
	}
	for _, child := range e.children {
		if err := child.each(visit); err != nil {
			return err
		}
	}
	return nil
}

func (e *entry) open() (io.ReadCloser, error) {
	if e.source == "" {
		return io.NopCloser(bytes.NewReader(e.data)), nil
	}
	return openFile(e.source)
}

func openFile(name string) (f *os.File, err error) {
	err = beneath.Reach(name, func(name string) (err error) {
		f, err = os.OpenFile(name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		return err
	})
	return f, err
}

func (e *entry) read() ([]byte, error) {
	if !e.isFile() {
		return nil, nil
	}
	r, err := e.open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}
