package merge

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// capabilities is the xattr that gives a program some of root's powers.
const capabilities = "security.capability"

// widens reports whether next's mode and xattrs could let anybody do more than now's.
func widens(now, next *entry) bool {
	if next.mode&^now.mode&^unix.S_ISVTX != 0 || now.mode&^next.mode&unix.S_ISVTX != 0 {
		return true
	}
	lacks := func(e *entry, x fileindex.Xattr) bool {
		return x.Name != label && !strings.HasPrefix(x.Name, "user.") && !slices.Contains(e.xattrs, x)
	}
	// Without its ACL, a file's group gets what the ACL's mask allowed.
	return slices.ContainsFunc(next.xattrs, func(x fileindex.Xattr) bool { return lacks(now, x) }) ||
		slices.ContainsFunc(now.xattrs, func(x fileindex.Xattr) bool { return x.Name != capabilities && lacks(next, x) })
}

// openToAll reports whether anybody may list and enter each directory on a path below e.
func (e *entry) openToAll(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if e = e.child(part); !e.isDir() || e.mode&0o055 != 0o055 {
			return false
		}
	}
	return true
}

// rights are a file's owner and permissions, as a record stores them.
type rights struct {
	Mode   uint32              `json:"mode"`
	UID    uint32              `json:"uid"`
	GID    uint32              `json:"gid"`
	Xattrs map[rawText]rawText `json:"xattrs,omitempty"`
}

func rightsOf(e *entry) *rights {
	r := &rights{e.mode, e.uid, e.gid, map[rawText]rawText{}}
	for _, x := range e.xattrs {
		r.Xattrs[rawText(x.Name)] = rawText(x.Value)
	}
	return r
}

func (r *rights) entry() *entry {
	e := &entry{mode: r.Mode, uid: r.UID, gid: r.GID}
	for name, value := range r.Xattrs {
		e.xattrs = append(e.xattrs, fileindex.Xattr{Name: string(name), Value: string(value)})
	}
	return e
}

func fingerprintOfRights(r *rights) string {
	e := r.entry()
	slices.SortFunc(e.xattrs, func(a, b fileindex.Xattr) int { return strings.Compare(a.Name, b.Name) })
	return fingerprint(e)
}
