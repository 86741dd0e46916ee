package merge

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// releaseFiles describe the installed system, so the node's version of one would be wrong under another image.
var releaseFiles = []string{"/etc/*-release", "/etc/system-release-cpe", "/etc/debian_version"}

// runtimeLinks must be links into /run. If one stays a directory, programs do not find each other's sockets.
var runtimeLinks = []string{"/var/run", "/var/lock"}

// imageAlwaysWins reports whether a merge takes the image's version of a path even if the node has changed it.
func imageAlwaysWins(s sides) bool {
	if s.next == nil || s.next.isDir() || s.node.isLocked() || sameContent(s.node, s.next) {
		return false
	}
	return s.next.is(unix.S_IFLNK) && slices.Contains(runtimeLinks, s.name) || slices.ContainsFunc(releaseFiles, func(pattern string) bool {
		matches, _ := path.Match(pattern, s.name)
		return matches
	})
}

func (m *merger) takeImageVersion(s sides) (result, origin *entry) {
	if was := s.origin.unlessPlaceholder(); !sameTree(was, s.node) {
		m.changes = append(m.changes, api.Change{Path: s.name, Kind: api.Changed})
	}
	return s.next, s.next
}
