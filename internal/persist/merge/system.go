package merge

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// releaseFiles say which system this is, so a node's version of one is wrong under another image.
var releaseFiles = []string{"/etc/*-release", "/etc/system-release-cpe", "/etc/debian_version"}

// runtimeLinks lead into /run. Where one is still a directory, programs do not find each other's sockets.
var runtimeLinks = []string{"/var/run", "/var/lock"}

// describesSystem reports whether the image's version always wins at a path.
func describesSystem(s sides) bool {
	if s.next == nil || s.next.isDir() || s.node.isLocked() || sameContent(s.node, s.next) {
		return false
	}
	return s.next.is(unix.S_IFLNK) && slices.Contains(runtimeLinks, s.name) || slices.ContainsFunc(releaseFiles, func(pattern string) bool {
		matches, _ := path.Match(pattern, s.name)
		return matches
	})
}

func (m *merger) followSystem(s sides) (result, origin *entry) {
	if was := s.origin.unlessHolder(); !sameTree(was, s.node) {
		m.changes = append(m.changes, api.Change{Path: s.name, Kind: api.Changed})
	}
	return s.next, s.next
}
