package unpack

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/selinux"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

// maxWarnings bounds the attributes that one job warns of.
const maxWarnings = 8

// checkXattrs drops the attributes that Linux cannot store, with one warning for each name. It fails if the
// rest exceed ext4's limit.
func (j *job) checkXattrs(e *fileindex.Entry) error {
	if len(e.Xattrs) == 0 || e.Type == fileindex.Hardlink {
		return nil
	}
	e.Xattrs = slices.DeleteFunc(e.Xattrs, func(x fileindex.Xattr) bool {
		// Drop SELinux labels: they come from the build host, or from a policy that another
		// layer may have changed.
		if j.options.Portable && x.Name == selinux.Attribute {
			return true
		}
		if linuxHolds(e.Type, x) {
			return false
		}
		j.reporting.Lock()
		defer j.reporting.Unlock()
		if len(j.dropped) < maxWarnings && !slices.Contains(j.dropped, x.Name) {
			j.dropped = append(j.dropped, x.Name)
			logrus.Warnf("Leaving out the attribute %s of %s, and any like it, since Linux cannot hold it", quote(x.Name), quote(e.Path))
		}
		return true
	})
	if size := footprint.XattrSize(e.Xattrs); j.options.Portable && size > footprint.MaxXattrs {
		return pastLimit("the xattrs of %s take %d bytes, and ext4 holds %d for a file: remove some from the image", quote(e.Path), size, footprint.MaxXattrs)
	}
	return nil
}

// linuxHolds follows the checks that the kernel makes on every filesystem.
func linuxHolds(t fileindex.Type, x fileindex.Xattr) bool {
	switch namespace, name, _ := strings.Cut(x.Name, "."); {
	case name == "":
		return false
	case x.Name == "system.posix_acl_access":
		return t != fileindex.Symlink && validACL([]byte(x.Value))
	case x.Name == "system.posix_acl_default":
		return t == fileindex.Dir && validACL([]byte(x.Value))
	case x.Name == "security.capability":
		return validCapability([]byte(x.Value))
	case namespace == "user":
		return t == fileindex.File || t == fileindex.Dir
	default:
		return namespace == "security" || namespace == "trusted"
	}
}

// validCapability is true of revisions 2 and 3, which differ in length.
func validCapability(b []byte) bool {
	const effective = 1
	revision := map[int]uint32{20: 2 << 24, 24: 3 << 24}[len(b)]
	return revision != 0 && binary.LittleEndian.Uint32(b)&^effective == revision
}

// validACL requires the entries in the order of their tags: one each for the owner, the group and others, and
// a mask if any entry names a user or a group.
func validACL(b []byte) bool {
	le := binary.LittleEndian
	if len(b)%8 != 4 || le.Uint32(b) != aclVersion {
		return false
	}
	named := 2*aclTags["user"] | 2*aclTags["group"]
	var seen uint16
	for entry := range slices.Chunk(b[4:], 8) {
		tag, permissions, id := le.Uint16(entry), le.Uint16(entry[2:]), le.Uint32(entry[4:])
		known := tag != 0 && tag&(tag-1) == 0 && tag <= aclTags["other"]
		inOrder := tag > seen || tag&named != 0 && seen < 2*tag
		if !known || !inOrder || permissions > 7 || tag&named != 0 && id == math.MaxUint32 {
			return false
		}
		seen |= tag
	}
	needed := aclTags["user"] | aclTags["group"] | aclTags["other"]
	if seen&named != 0 {
		needed |= aclTags["mask"]
	}
	return seen&needed == needed
}
