package unpack

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestADirectoryActsAsAMap(t *testing.T) {
	for seed := range uint64(20) {
		random, d, model := rand.New(rand.NewPCG(seed, 0)), &directory{}, map[string]*inode{}
		for step := range 3000 {
			name := fmt.Sprint(random.IntN(10 << (seed % 8)))
			if d.get(name).inode != model[name] {
				t.Fatalf("seed %d: the wrong inode for %s at step %d", seed, name, step)
			}
			if random.IntN(3) > 0 {
				model[name] = new(inode)
				d.set(dirent{inode: model[name], name: name})
			} else {
				delete(model, name)
				d.remove(name)
			}
			if step%700 != 0 {
				continue
			}
			want, got := slices.Sorted(maps.Keys(model)), []string(nil)
			for e := range d.all() {
				if got = append(got, e.name); random.IntN(4) == 0 {
					delete(model, e.name)
					d.remove(e.name)
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("seed %d: got %q, want %q", seed, got, want)
			}
		}
	}
}
