// Package ids gives an image's users and groups the numbers that they have on a
// node, so that no upgrade makes the node's files change hands.
package ids

import (
	"fmt"
	"maps"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Numbers gives each account of one kind its id.
type Numbers map[string]uint32

// Table is the accounts of a node or of an image.
type Table struct {
	Users  Numbers `json:"users"`
	Groups Numbers `json:"groups"`
}

// anyID stands for the id of an account that leaves the choice to systemd-sysusers.
const anyID = 1<<32 - 1

// fixed ids mean the same to the kernel, whatever they are called.
func fixed(id uint32) bool { return id == 0 || id == 65534 }

// With adds a later table. An account in it takes its number from any other that had it.
func (t Table) With(later Table) Table {
	return Table{t.Users.with(later.Users), t.Groups.with(later.Groups)}
}

func (n Numbers) with(later Numbers) Numbers {
	held, all := later.held(), Numbers{}
	maps.Copy(all, n)
	maps.DeleteFunc(all, func(_ string, id uint32) bool { return held[id] })
	for name, id := range later {
		if id != anyID {
			all[name] = id
		}
	}
	return all
}

// Or adds the accounts of another table that t has no name for, even if that gives a number two names.
func (t Table) Or(other Table) Table {
	return Table{t.Users.or(other.Users), t.Groups.or(other.Groups)}
}

func (n Numbers) or(other Numbers) Numbers {
	all := Numbers{}
	maps.Copy(all, other)
	maps.Copy(all, n)
	return all
}

// Without leaves out the names that another table has.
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
	gone, taken := image.without(node), node.without(image).held()
	maps.DeleteFunc(gone, func(_ string, id uint32) bool { return !taken[id] })
	return gone
}

// Separate gives other numbers to the accounts of an image that a merge has put on the number of one of
// the node's. The node had the accounts in before, and has those in merged now. ever has all that it once had.
func Separate(image, before, merged, ever Table) Table {
	return Table{separate(image.Users, before.Users, merged.Users, ever.Users), separate(image.Groups, before.Groups, merged.Groups, ever.Groups)}
}

func separate(image, before, merged, ever Numbers) Numbers {
	has := func(n Numbers, name string, id uint32) bool { found, ok := n[name]; return ok && found == id }
	nodes := map[uint32]bool{}
	for name, id := range merged {
		nodes[id] = nodes[id] || has(before, name, id) && !has(image, name, id)
	}
	moves, inUse, free := Numbers{}, merged.held(), newAllocator(image, ever)
	maps.Copy(free.taken, inUse)
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		id := merged[name]
		if !nodes[id] || fixed(id) || has(before, name, id) {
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

func (n Numbers) held() map[uint32]bool {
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

// Plan maps an image for a node with the accounts in now. ever has those too,
// and all that the node once had.
func Plan(image, now, ever Table) Map {
	return Map{plan(image.Users, now.Users, ever.Users), plan(image.Groups, now.Groups, ever.Groups)}
}

func plan(image, now, ever Numbers) mapping {
	m := mapping{Numbers{}, map[uint32]uint32{}}
	held, free := ever.held(), newAllocator(image, ever)
	// Known names go first, so that a second name for their id goes with them.
	names := slices.Sorted(maps.Keys(image))
	isKnown := func(name string) bool { _, known := ever[name]; return known }
	known := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isKnown(name) })
	for _, name := range append(known, slices.DeleteFunc(names, isKnown)...) {
		from := image[name]
		to, known := ever[name]
		alias, isAlias := m.byID[from]
		switch _, present := now[name]; {
		case from == anyID && (present || len(ever) == len(now)):
			continue // systemd-sysusers cannot pick a number that was once in use
		case fixed(from), known && fixed(to):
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
	taken          map[uint32]bool
	system, person uint32
}

const firstPerson = 1000

func newAllocator(image, ever Numbers) *allocator {
	// useradd and systemd-sysusers count down from 999, and adduser up from 100.
	a := &allocator{taken: ever.held(), system: 799, person: firstPerson}
	maps.Copy(a.taken, image.held())
	return a
}

// next gives a system id in place of a system id, while there are any.
func (a *allocator) next(from uint32) uint32 {
	for a.system > 0 && a.taken[a.system] {
		a.system--
	}
	for a.taken[a.person] || fixed(a.person) || a.person == 65535 {
		a.person++
	}
	id := a.person
	if (from < firstPerson || from == anyID) && a.system > 0 {
		id = a.system
	}
	a.taken[id] = true
	return id
}
