package diff

import (
	"cmp"
	"maps"
	"slices"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// pkg is one installed package. A name may be installed for several architectures, and with rpm in several versions.
type pkg struct{ name, arch, version string }

func comparePackages(from, to database) []api.PackageChange {
	type sides struct{ before, after []pkg }
	byName := map[string]sides{}
	for _, p := range without(from.packages, to.packages) {
		s := byName[p.name]
		byName[p.name] = sides{append(s.before, p), s.after}
	}
	for _, p := range without(to.packages, from.packages) {
		s := byName[p.name]
		byName[p.name] = sides{s.before, append(s.after, p)}
	}
	changes := []api.PackageChange{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		changes = append(changes, to.pairUp(byName[name].before, byName[name].after)...)
	}
	return changes
}

func without(list, other []pkg) []pkg {
	drop := make(map[pkg]bool, len(other))
	for _, p := range other {
		drop[p] = true
	}
	return slices.DeleteFunc(slices.Clone(list), func(p pkg) bool { return drop[p] })
}

// pairUp turns the differing packages of one name into changes. Within each architecture it pairs the newest
// before with the newest after, and so on.
func (m manager) pairUp(before, after []pkg) (changes []api.PackageChange) {
	// A package may become independent of the architecture, or stop being so.
	if len(before) == 1 && len(after) == 1 && (before[0].isNeutral() || after[0].isNeutral()) {
		return m.replace(before[0], after[0])
	}
	for _, list := range [][]pkg{before, after} {
		slices.SortFunc(list, func(a, b pkg) int { return cmp.Or(cmp.Compare(a.arch, b.arch), m.compare(b.version, a.version)) })
	}
	for len(before)+len(after) > 0 {
		switch {
		case len(after) == 0 || len(before) > 0 && before[0].arch < after[0].arch:
			changes = append(changes, api.PackageChange{Name: before[0].name, Arch: before[0].arch, Kind: api.Removed, From: before[0].version})
			before = before[1:]
		case len(before) == 0 || after[0].arch < before[0].arch:
			changes = append(changes, api.PackageChange{Name: after[0].name, Arch: after[0].arch, Kind: api.Added, To: after[0].version})
			after = after[1:]
		default:
			changes = append(changes, m.replace(before[0], after[0])...)
			before, after = before[1:], after[1:]
		}
	}
	return changes
}

func (p pkg) isNeutral() bool { return p.arch == "all" || p.arch == "noarch" }

// replace describes an upgrade or a downgrade. It returns nothing if the two versions are equal
// but spelt differently.
func (m manager) replace(before, after pkg) []api.PackageChange {
	change := api.PackageChange{Name: after.name, Arch: after.arch, Kind: api.Upgraded, From: before.version, To: after.version}
	switch order := m.compare(before.version, after.version); {
	case order == 0:
		return nil
	case order > 0:
		change.Kind = api.Downgraded
	}
	return []api.PackageChange{change}
}
