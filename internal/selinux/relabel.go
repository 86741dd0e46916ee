package selinux

import (
	"context"
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// The functions here are for a node's own files, mostly before a policy is loaded. They leave
// the types that users may choose, and files that are immutable or in a read-only snapshot.

// Reset labels all that is in a place.
func (p *Policy) Reset(ctx context.Context, place Place) error {
	return walk(ctx, place, everywhere, p.relabel)
}

// Fill labels the files that have no label, down to the directories that enter allows.
func (p *Policy) Fill(ctx context.Context, place Place, enter func(at string) bool) error {
	if enter == nil {
		enter = everywhere
	}
	return walk(ctx, place, enter, func(f file) error {
		if have, err := f.label(); err != nil || have != "" && typeOf(have) != "unlabeled_t" {
			return err
		}
		return p.relabel(f)
	})
}

// Follow relabels the files to which one of the earlier policies gave another label. It
// enters only the directories where there can be any.
func (p *Policy) Follow(ctx context.Context, earlier []*Policy, places ...Place) error {
	var changes []change
	for _, from := range earlier {
		changes = append(changes, newChange(from, p))
	}
	enter := func(at string) bool {
		return slices.ContainsFunc(changes, func(c change) bool { return c.reaches(at) })
	}
	visit := func(f file) error {
		now := p.lookup(f.at, f.kind()).label
		if slices.ContainsFunc(earlier, func(from *Policy) bool { return from.lookup(f.at, f.kind()).label != now }) {
			return p.relabel(f)
		}
		return nil
	}
	for _, place := range places {
		if err := walk(ctx, place, enter, visit); err != nil {
			return err
		}
	}
	return nil
}

func everywhere(string) bool { return true }

func (p *Policy) relabel(f file) error {
	have, err := f.label()
	want := p.lookup(f.at, f.kind()).label
	// With no rule, a program gives a file its directory's label. One with none could not be used.
	for dir := f.at; want == "" && have == "" && dir != "/"; {
		dir = path.Dir(dir)
		want = p.lookup(dir, unix.S_IFDIR).label
	}
	if err != nil || want == "" || have == want || slices.Contains(p.customizable, typeOf(have)) {
		return err
	}
	if err := f.setLabel(want); !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EROFS) {
		return err
	}
	return nil
}
