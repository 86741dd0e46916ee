package unpack

import (
	"archive/tar"
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sirupsen/logrus"
)

// Container tools store an ACL as the kernel's attribute. "tar --acls" stores
// it as text.
var aclAttribute = map[string]string{
	"SCHILY.acl.access":  "system.posix_acl_access",
	"SCHILY.acl.default": "system.posix_acl_default",
}

// aclTags has the kernel's tags for ACL entries without a qualifier. The tag of a named user or group is twice
// that of "user" or "group".
var aclTags = map[string]uint16{"user": 0x01, "group": 0x04, "mask": 0x10, "other": 0x20}

const aclVersion = 2

type aclEntry struct {
	tag, permissions uint16
	id               uint32
}

// aclXattr gives the attribute for a record that holds an ACL as text.
func aclXattr(h *tar.Header, key string) (name, value string, ok bool) {
	name, acl := aclAttribute[key], h.PAXRecords[key]
	if _, binaryToo := h.PAXRecords["SCHILY.xattr."+name]; name == "" || acl == "" || binaryToo {
		return "", "", false
	}
	var entries []aclEntry
	for field := range strings.FieldsFuncSeq(acl, func(r rune) bool { return r == ',' || r == '\n' }) {
		entry, ok := parseACLEntry(field)
		if !ok {
			// A name cannot be resolved, since the image's accounts are not known yet.
			logrus.Warnf("Leaving out the ACL of %s, since %s has no numeric id: build the layer with tar --xattrs",
				quote(h.Name), quote(field))
			return "", "", false
		}
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.tag, b.tag), cmp.Compare(a.id, b.id)) })
	le := binary.LittleEndian
	b := le.AppendUint32(nil, aclVersion)
	for _, entry := range entries {
		b = le.AppendUint32(le.AppendUint16(le.AppendUint16(b, entry.tag), entry.permissions), entry.id)
	}
	return name, string(b), true
}

// parseACLEntry reads TAG:QUALIFIER:rwx, to which star and bsdtar add :ID.
func parseACLEntry(field string) (aclEntry, bool) {
	field, _, _ = strings.Cut(field, "#")
	parts := strings.Split(strings.TrimSpace(field), ":")
	entry := aclEntry{tag: aclTags[parts[0]], id: math.MaxUint32}
	if len(parts) < 3 || entry.tag == 0 {
		return entry, false
	}
	for bit, letter := range "xwr" {
		if strings.ContainsRune(parts[2], letter) {
			entry.permissions |= 1 << bit
		}
	}
	number := parts[1]
	if number == "" {
		return entry, true
	}
	if len(parts) > 3 {
		number = parts[3]
	}
	id, err := strconv.ParseUint(number, 10, 32)
	entry.tag, entry.id = entry.tag*2, uint32(id)
	return entry, err == nil
}
