package merge

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// priority says which changes are saved first, if not all fit.
type priority int

const (
	accountChanges priority = iota
	loginChanges
	networkChanges
	otherChanges
)

var (
	accountPaths = []string{"passwd", "group", "shadow", "gshadow", "machine-id", "hostname"}
	loginPaths   = []string{"ssh", "dropbear", "sudoers", "sudoers.d", "doas.conf", "pam.d", "security", "nsswitch.conf", "sssd", "shells"}
	// networkPaths are what a node needs to be reachable, and to fetch and verify images.
	networkPaths = []string{
		"hosts", "resolv.conf", "systemd/network", "network", "netplan", "NetworkManager", "sysconfig/network", "wireguard", "osupgrade", "containers",
	}
)

// SaveChanges returns an archive of the node's edits and deletions, of at most limit bytes, and the absolute paths of
// those that do not fit. The same changes always give the same bytes. If not all fit, it takes accounts first, then
// logins, then network and trust settings, and in each class small files before large ones.
//
// The archive holds secrets.
func SaveChanges(base, node string, limit int64) (saved []byte, leftOut []string, err error) {
	var b, n *entry
	var loading errgroup.Group
	loading.Go(func() (err error) { b, err = loadHashed(base); return err })
	loading.Go(func() (err error) { n, err = loadHashed(node); return err })
	if err := loading.Wait(); err != nil {
		return nil, nil, err
	}
	b.without(identityFiles...).without(cacheFiles...).without(updateStamp)
	n.without(cacheFiles...).without(updateStamp)

	changes := diff("", b, n)
	if saved, err = encode(n, changes, limit); !errors.Is(err, ErrTooBig) {
		return saved, nil, err
	}
	taken, left, err := chooseChanges(n, changes, limit)
	if err != nil {
		return nil, nil, err
	}
	for _, c := range left {
		if !c.isDir() && !subpath.Within("/etc/"+c.name, backups...) {
			leftOut = append(leftOut, "/etc/"+c.name)
		}
	}
	saved, err = encode(n, taken, limit)
	return saved, leftOut, err
}

// chooseChanges divides the changes into those that fit and those that do not, each by priority.
func chooseChanges(root *entry, changes []namedEntry, limit int64) (taken, left []namedEntry, err error) {
	slices.SortStableFunc(changes, func(a, b namedEntry) int { return cmp.Compare(a.size, b.size) })
	var waiting [otherChanges + 1][]namedEntry
	for _, c := range changes {
		waiting[priorityOf(c, limit)] = append(waiting[priorityOf(c, limit)], c)
	}
	// In their first turn, accounts and logins may not use all the room, since they are useless without a network.
	for _, turn := range []struct {
		priority
		limit int64
	}{
		{accountChanges, limit / 2}, {loginChanges, limit * 3 / 4}, {networkChanges, limit},
		{accountChanges, limit}, {loginChanges, limit}, {otherChanges, limit},
	} {
		next := waiting[turn.priority]
		tooMany := func(last int) bool {
			_, encodeErr := encode(root, slices.Concat(taken, next[:last+1]), turn.limit)
			if !errors.Is(encodeErr, ErrTooBig) {
				err = cmp.Or(err, encodeErr)
			}
			return encodeErr != nil
		}
		fit := len(next)
		if fit > 0 && tooMany(fit-1) {
			fit = sort.Search(fit-1, tooMany)
		}
		taken, waiting[turn.priority] = append(taken, next[:fit]...), next[fit:]
	}
	return taken, slices.Concat(waiting[:]...), err
}

// ApplyChanges applies saved changes to a copy of the image's /etc. If the archive is damaged, it changes nothing.
func ApplyChanges(etc string, saved []byte) error {
	root, err := decode(saved)
	if err != nil {
		return fmt.Errorf("the saved changes to /etc are unreadable: %w", err)
	}
	return root.overlay(etc, func(e *entry, dir string) error {
		if e == root {
			return nil
		}
		return e.setAttributes(dir)
	})
}

// namedEntry is an entry with its path.
type namedEntry struct {
	name string
	*entry
}

func diff(dir string, base, node *entry) []namedEntry {
	var changes []namedEntry
	for _, child := range names(base, node) {
		name, b, n := path.Join(dir, child), base.child(child), node.child(child)
		if n == nil {
			changes = append(changes, namedEntry{name, &entry{}})
		} else if !same(b, n) {
			changes = append(changes, namedEntry{name, n})
		}
		if n.isDir() {
			changes = append(changes, diff(name, b, n)...)
		}
	}
	return changes
}

func priorityOf(c namedEntry, limit int64) priority {
	switch {
	case subpath.Within(c.name, accountPaths...):
		return accountChanges
	case c.size > limit/4: // one stray large file among the settings must not crowd out the rest
		return otherChanges
	case subpath.Within(c.name, loginPaths...):
		return loginChanges
	case subpath.Within(c.name, networkPaths...):
		return networkChanges
	}
	return otherChanges
}
