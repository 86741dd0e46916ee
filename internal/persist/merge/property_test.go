package merge

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// mutate makes up to n edits. Names are few, so that two sides often collide.
func mutate(r *rand.Rand, tr tree, n int) tree {
	tr = tr.complete()
	for range r.IntN(n + 1) {
		name := ""
		for name == "" || tr[name].Kind == 'd' && r.IntN(4) > 0 {
			name = path.Join(name, string(rune('a'+r.IntN(3))))
		}
		text := fmt.Sprint(r.IntN(3))
		f := []file{{}, {}, dir, dir, dir, mode(dir, 0o700), reg(text), reg(text), link(text), {Kind: 'p', Mode: 0o600},
			{Kind: 'f', Text: text, Mode: 0o4755, Owner: 9}, {Kind: 'f', Mode: 0o644, Xattr: text}}[r.IntN(12)]
		if f.Kind != 'd' {
			maps.DeleteFunc(tr, func(p string, _ file) bool { return under(p, name) })
		}
		if f.Kind != 0 {
			tr[name] = f
		}
	}
	return tr
}

func under(name, parent string) bool { return strings.HasPrefix(name+"/", parent+"/") }

// byParts is the rule for three versions of one type. own says that it is, or holds, the node's content.
func byParts(base, node, next file, own bool) (result file, held bool) {
	result = next
	if node.Text != base.Text {
		result.Text, held = node.Text, next.Text != base.Text && next.Text != node.Text
	}
	if node.Owner != base.Owner {
		result.Owner = node.Owner
	}
	if access := func(f file) file { return file{Mode: f.Mode, Xattr: f.Xattr} }; access(node) != access(base) {
		result.Mode, result.Xattr = node.Mode, node.Xattr
		held = held || access(next) != access(base) && access(next) != access(node)
	}
	if own && result.Owner != node.Owner {
		result.Owner, held = node.Owner, true
	}
	if own && result.Mode&^node.Mode != 0 {
		result.Mode, result.Xattr, held = node.Mode, node.Xattr, true
	}
	return result, held
}

// TestMergeProperties states the merge path by path, with no recursion.
func TestMergeProperties(t *testing.T) {
	for seed := range uint64(250) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 1))
			base := mutate(r, nil, 25)
			node, next := mutate(r, base, 6), mutate(r, base, 6)
			etc, conflicts := carry(t, newEtc(t, base, node), next)
			got, all := read(t, etc.Dir), tree{}
			for _, tr := range []tree{base, node, next, got} {
				maps.Copy(all, tr)
			}
			for name := range all {
				b, n, x, g := base[name], node[name], next[name], got[name]
				reported := slices.ContainsFunc(conflicts, func(c string) bool { return under(name, c) })
				// A directory that one side removed stays while it has content.
				placeholder := g.Kind == 'd' && (n.Kind == 0 || x.Kind == 0) &&
					slices.ContainsFunc(slices.Collect(maps.Keys(got)), func(p string) bool { return path.Dir(p) == name })
				switch {
				case b.Kind != 0 && b.Kind == n.Kind && b.Kind == x.Kind && !slices.ContainsFunc(conflicts, func(c string) bool { return c != name && under(name, c) }):
					own := slices.ContainsFunc(slices.Collect(maps.Keys(node)), func(p string) bool {
						return under(p, name) && node[p].Kind != 'd' && (node[p].Kind != base[p].Kind || node[p].Text != base[p].Text)
					})
					if want, held := byParts(b, n, x, own); g != want || held != slices.Contains(conflicts, name) {
						t.Errorf("%s: from %v, %v and %v came %v, and held back are %q", name, b, n, x, g, conflicts)
					}
				case n != b && g != n && (n.Kind != 0 || !placeholder):
					t.Errorf("%s: the node's change to %v was lost: %v", name, n, g)
				case n == b && g != x && !reported && !placeholder:
					t.Errorf("%s: untouched, yet %v and not the image's %v", name, g, x)
				case n != b && x != b && n != x && !reported && !placeholder:
					t.Errorf("%s: both sides changed it, and no conflict is reported", name)
				case g != n && g != x:
					t.Errorf("%s: %v is from neither side", name, g)
				}
			}
			for _, c := range conflicts {
				changed := func(tr tree) bool {
					return slices.ContainsFunc(slices.Collect(maps.Keys(all)), func(p string) bool { return under(p, c) && tr[p] != base[p] })
				}
				if !changed(node) || !changed(next) {
					t.Errorf("%s is reported, and one side left it alone", c)
				}
			}
		})
	}
}

func TestSavedChangesRebuildTheNode(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 2))
			base := mutate(r, nil, 25)
			node := mutate(r, base, 10)
			etc := base.write(t)
			saved, _, err := SaveChanges(etc, node.write(t), 1<<20)
			testenv.Check(t, err)
			again, _, err := SaveChanges(etc, node.write(t), 1<<20)
			testenv.Check(t, err)
			if !bytes.Equal(saved, again) {
				t.Error("the same changes gave other bytes")
			}
			testenv.Check(t, ApplyChanges(etc, saved))
			want(t, etc, node)
		})
	}
}

func TestSavedChangesPutAccessFirst(t *testing.T) {
	noise := func(n int) file {
		data := make([]byte, n)
		_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data)
		return reg(string(data))
	}
	kept := tree{"ssh/ssh_host_rsa_key": noise(3001), "systemd/network/lan.network": noise(3002), "small": noise(103), "app": dir}
	node := tree{"app/a": noise(9004), "ssh/stray": noise(9005), "huge": noise(50006)}
	maps.Copy(node, kept)
	etc := tree{}.write(t)
	saved, _, err := SaveChanges(etc, node.write(t), 14000)
	testenv.Check(t, err)
	if len(saved) > 14000 {
		t.Errorf("the archive has %d bytes", len(saved))
	}

	damaged := slices.Clone(saved)
	damaged[len(damaged)/2] ^= 1
	if ApplyChanges(etc, damaged) == nil {
		t.Error("a damaged archive was accepted")
	}
	want(t, etc, nil)
	testenv.Check(t, ApplyChanges(etc, saved))
	want(t, etc, kept)
}
