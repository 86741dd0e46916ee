package selinux

import (
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

// change is the way from an earlier policy to the one in force.
type change struct {
	from, to *Policy
	// rules are those that only one has, or that have moved.
	rules []*rule
	// aliases are the directories for which the two may have different ones.
	aliases []string
}

func newChange(from, to *Policy) change {
	c := change{from: from, to: to}
	before, after := c.common(from, to), c.common(to, from)
	for i := range max(len(before), len(after)) {
		if i >= min(len(before), len(after)) || before[i].line != after[i].line {
			c.rules = slices.Concat(c.rules, before[min(i, len(before)):min(i+1, len(before))], after[min(i, len(after)):min(i+1, len(after))])
		}
	}
	for i := range min(len(from.aliases), len(to.aliases)) {
		x, y := from.aliases[i], to.aliases[i]
		shared := func(list, other []alias) []alias {
			return slices.DeleteFunc(slices.Clone(list), func(a alias) bool { return !slices.Contains(other, a) })
		}
		reordered := !slices.Equal(shared(x, y), shared(y, x))
		for _, a := range slices.Concat(x, y) {
			if reordered || slices.Contains(x, a) != slices.Contains(y, a) {
				c.aliases = append(c.aliases, a.from)
			}
		}
	}
	return c
}

// common gives the rules of p that other has too, and notes the rest.
func (c *change) common(p, other *Policy) (rules []*rule) {
	count := map[string]int{}
	for _, r := range other.rules {
		count[r.line]++
	}
	for _, r := range p.rules {
		if count[r.line]--; count[r.line] >= 0 {
			rules = append(rules, r)
		} else {
			c.rules = append(c.rules, r)
		}
	}
	return rules
}

// reaches reports whether anything below dir could have another label now.
func (c change) reaches(dir string) bool {
	if len(c.rules)+len(c.aliases) == 0 {
		return false
	}
	// A path is matched as what its aliases make of it. Each file of them takes one more step.
	starts := []string{strings.TrimSuffix(latin1(dir), "/")}
	for _, list := range c.to.aliases {
		for _, start := range starts {
			for _, a := range list {
				if a.applies(start) {
					starts = append(starts, strings.TrimSuffix(a.to, "/")+start[len(a.from):])
				} else if subpath.Within(a.from, start) {
					// The alias itself is below, and so are the paths below it.
					starts = append(starts, strings.TrimSuffix(a.to, "/"))
					if slices.ContainsFunc(c.rules, func(r *rule) bool { return r.matches(a.to) }) {
						return true
					}
				}
			}
		}
	}
	return slices.ContainsFunc(starts, func(start string) bool {
		return slices.ContainsFunc(c.aliases, func(from string) bool { return subpath.Within(start, from) || subpath.Within(from, start) }) ||
			slices.ContainsFunc(c.rules, func(r *rule) bool { return r.mayMatchFrom(start + "/") })
	})
}
