// Package ids gives an image's users and groups the ids that they have on a node,
// so that an upgrade never changes who owns the node's files.
package ids

import (
	"fmt"
	"maps"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Numbers maps the names of users, or of groups, to their ids.
type Numbers map[string]uint32

// Table is the accounts of a node or of an image.
type Table struct {
	Users  Numbers `json:"users"`
	Groups Numbers `json:"groups"`
}

// anyID stands for the id of an account that leaves the choice to systemd-sysusers.
const anyID = 1<<32 - 1

// isReserved is true of the ids of root and nobody, which have their meaning whatever the account is called.
func isReserved(id uint32) bool { return id == 0 || id == 65534 }

// With returns t plus the accounts of a later table. If an id is in both, only the later table's name keeps it.
func (t Table) With(later Table) Table {
	return Table{t.Users.with(later.Users), t.Groups.with(later.Groups)}
}

func (n Numbers) with(later Numbers) Numbers {
	held, all := later.usedIDs(), Numbers{}
	maps.Copy(all, n)
	maps.DeleteFunc(all, func(_ string, id uint32) bool { return held[id] })
	for name, id := range later {
		if id != anyID {
			all[name] = id
		}
	}
	return all
}

// Or returns t plus the accounts of another table whose names t lacks, even if an id then has two names.
func (t Table) Or(other Table) Table {
	return Table{t.Users.or(other.Users), t.Groups.or(other.Groups)}
}

func (n Numbers) or(other Numbers) Numbers {
	all := Numbers{}
	maps.Copy(all, other)
	maps.Copy(all, n)
	return all
}

// Without returns t minus the names that another table has.
func (t Table) Without(other Table) Table {
	return Table{t.Users.without(other.Users), t.Groups.without(other.Groups)}
}

func (n Numbers) without(other Numbers) Numbers {
	rest := Numbers{}
	for name, id := range n {
		if _, found := other[name]; !found {
			rest[name] = id
		}
	}
	return rest
}

// Renamed lists the accounts of an image's /etc that a node has given other names, as
// usermod -l and groupmod -n do: the name is gone, and a new one has its number.
func Renamed(image, node Table) Table {
	return Table{renamed(image.Users, node.Users), renamed(image.Groups, node.Groups)}
}

func renamed(image, node Numbers) Numbers {
	gone, taken := image.without(node), node.without(image).usedIDs()
	maps.DeleteFunc(gone, func(_ string, id uint32) bool { return !taken[id] })
	return gone
}

// Separate chooses new ids for the image's accounts that, after a merge, share an id with one of the node's. before
// has the node's accounts before the merge, merged those after it, and ever all that it has ever had.
func Separate(image, before, merged, ever Table) Table {
	return Table{separate(image.Users, before.Users, merged.Users, ever.Users), separate(image.Groups, before.Groups, merged.Groups, ever.Groups)}
}

func separate(image, before, merged, ever Numbers) Numbers {
	has := func(n Numbers, name string, id uint32) bool { found, ok := n[name]; return ok && found == id }
	nodes := map[uint32]bool{}
	for name, id := range merged {
		nodes[id] = nodes[id] || has(before, name, id) && !has(image, name, id)
	}
	moves, inUse, free := Numbers{}, merged.usedIDs(), newAllocator(image, ever)
	maps.Copy(free.taken, inUse)
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		id := merged[name]
		if !nodes[id] || isReserved(id) || has(before, name, id) {
			continue
		}
		to, known := ever[name]
		if !known || inUse[to] {
			to = free.next(id)
		}
		moves[name], inUse[to] = to, true
	}
	return moves
}

func (n Numbers) usedIDs() map[uint32]bool {
	held := map[uint32]bool{}
	for _, id := range n {
		held[id] = true
	}
	return held
}

// Map says which of an image's numbers change on a node.
type Map struct{ users, groups mapping }

type mapping struct {
	byName Numbers
	byID   map[uint32]uint32
}

// Plan decides which of an image's ids must change on a node. now has the node's present
// accounts, and ever has those plus all that it had in the past.
func Plan(image, now, ever Table) Map {
	return Map{plan(image.Users, now.Users, ever.Users), plan(image.Groups, now.Groups, ever.Groups)}
}

func plan(image, now, ever Numbers) mapping {
	m := mapping{Numbers{}, map[uint32]uint32{}}
	held, free := ever.usedIDs(), newAllocator(image, ever)
	// Map the names that the node knows first, so that an alias with the same id follows them.
	names := slices.Sorted(maps.Keys(image))
	isKnown := func(name string) bool { _, known := ever[name]; return known }
	known := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isKnown(name) })
	for _, name := range append(known, slices.DeleteFunc(names, isKnown)...) {
		from := image[name]
		to, known := ever[name]
		alias, isAlias := m.byID[from]
		switch _, present := now[name]; {
		case from == anyID && (present || len(ever) == len(now)):
			continue // leave it to systemd-sysusers, which cannot pick a former account's id here
		case isReserved(from), known && isReserved(to):
			continue
		case known:
		case isAlias:
			to = alias
		case from == anyID, held[from]:
			to = free.next(from)
		default:
			to = from
		}
		if !isAlias && from != anyID {
			m.byID[from] = to
		}
		if to != from {
			m.byName[name] = to
		}
	}
	return m
}

func (m mapping) of(id uint32) uint32 {
	if to, ok := m.byID[id]; ok {
		return to
	}
	return id
}

// Empty reports whether the image can stay as it is.
func (m Map) Empty() bool { return len(m.users.byName)+len(m.groups.byName) == 0 }

// String names the accounts that get another number.
func (m Map) String() string {
	return text.Line(text.Clip(fmt.Sprintf("users %v, groups %v", slices.Sorted(maps.Keys(m.users.byName)), slices.Sorted(maps.Keys(m.groups.byName))), 300))
}

// allocator gives out unused ids.
type allocator struct {
	taken           map[uint32]bool
	system, regular uint32
}

const firstRegularID = 1000

func newAllocator(image, ever Numbers) *allocator {
	// useradd and systemd-sysusers count down from 999, and adduser up from 100.
	a := &allocator{taken: ever.usedIDs(), system: 799, regular: firstRegularID}
	maps.Copy(a.taken, image.usedIDs())
	return a
}

// next returns an unused id to replace from. It replaces a system id with a system id, as long as one is free.
func (a *allocator) next(from uint32) uint32 {
	for a.system > 0 && a.taken[a.system] {
		a.system--
	}
	for a.taken[a.regular] || isReserved(a.regular) || a.regular == 65535 {
		a.regular++
	}
	id := a.regular
	if (from < firstRegularID || from == anyID) && a.system > 0 {
		id = a.system
	}
	a.taken[id] = true
	return id
}
