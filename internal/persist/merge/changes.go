package merge

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"
)

// essentialPaths is what a node needs to be reached and logged in to.
var essentialPaths = []string{
	"passwd", "group", "shadow", "gshadow", "machine-id", "hostname", "hosts", "resolv.conf", "sudoers", "sudoers.d",
	"ssh", "dropbear", "osupgrade", "containers", "systemd/network", "network", "netplan", "NetworkManager", "sysconfig/network", "wireguard",
}

// SaveChanges returns an archive of the node's edits and deletions, of at most
// limit bytes. The same changes give the same bytes. If not all fit, accounts, SSH
// and network settings come first, and then small files before large ones.
//
// The archive holds secrets.
func SaveChanges(base, node string, limit int64) ([]byte, error) {
	var b, n *entry
	var loading errgroup.Group
	loading.Go(func() (err error) { b, err = loadHashed(base); return err })
	loading.Go(func() (err error) { n, err = loadHashed(node); return err })
	if err := loading.Wait(); err != nil {
		return nil, err
	}
	b.without(identityFiles...).without(cacheFiles...).without(updateStamp)
	n.without(cacheFiles...).without(updateStamp)

	changes := slices.DeleteFunc(diff("", b, n), func(c namedEntry) bool { return c.size > limit })
	slices.SortStableFunc(changes, func(a, b namedEntry) int {
		return cmp.Or(cmp.Compare(rank(a, limit), rank(b, limit)), cmp.Compare(a.size, b.size))
	})
	saved, err := encode(n, changes, limit)
	if errors.Is(err, errTooBig) {
		fit := sort.Search(len(changes), func(i int) bool {
			_, err := encode(n, changes[:i+1], limit)
			return err != nil
		})
		saved, err = encode(n, changes[:fit], limit)
	}
	return saved, err
}

// ApplyChanges repeats saved changes on a copy of the image's /etc. A damaged
// archive changes nothing.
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

func rank(c namedEntry, limit int64) int {
	// One stray large file in an essential directory must not crowd out the rest.
	if c.size <= limit/4 && within(c.name, essentialPaths...) {
		return 0
	}
	return 1
}
