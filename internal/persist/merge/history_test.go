package merge

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// fileModel is the rule for one file, as the manual words it. "" is a file that is absent.
type fileModel struct {
	has string
	// own says that the node made, changed or deleted it, and madeOn on which version of the image's.
	own    bool
	madeOn string
	// shipped says that some image has had it while it was there.
	shipped bool
}

func (f *fileModel) edit(text string) {
	if !f.own {
		f.madeOn = f.has
	}
	f.shipped = f.shipped || f.madeOn != ""
	f.has, f.own = text, text != "" || f.shipped
}

// boot reports whether the image's is held back.
func (f *fileModel) boot(image string, frozen bool) bool {
	switch {
	case frozen:
		return false
	case f.own:
		f.shipped = f.shipped || image != ""
		return image != f.madeOn && (f.has != "" || image != "")
	}
	f.has = image
	return false
}

// place is one of the two users of the rule.
type place struct {
	dir  func() string
	boot func(image tree) (held []string)
}

func etcPlace(t *testing.T) place {
	etc := newEtc(t, nil, nil)
	return place{func() string { return etc.Dir }, func(image tree) (held []string) {
		etc, held = carry(t, etc, image)
		return held
	}}
}

// sharedPlace cuts the power in a boot of another image before most of its boots.
func sharedPlace(t *testing.T, r *rand.Rand, others func() tree) place {
	s := newShared(t)
	return place{func() string { return s.Dir }, func(image tree) []string {
		for range r.IntN(3) {
			cutShort(t, s, 1+r.IntN(3), others())
		}
		return boot(t, s, image)
	}}
}

func TestRuleHoldsOverHistories(t *testing.T) {
	testenv.NeedRoot(t)
	paths := []string{"opt/a", "opt/b", "opt/d/a", "opt/d/b", "opt/d/e/a", "opt/f/a", "srv/db/a", "srv/db/b", "srv/db/d/a"}
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, shared := rand.New(rand.NewPCG(seed, 3)), seed%3 > 0
			newImage := func() tree {
				image := tree{"opt": dir, "srv": dir}
				for _, name := range paths {
					if r.IntN(4) > 0 {
						image[name] = reg(fmt.Sprint(r.IntN(3)))
					}
				}
				return image
			}
			model, images, p := map[string]*fileModel{}, []tree{newImage()}, etcPlace(t)
			for _, name := range paths {
				model[name] = &fileModel{}
			}
			if shared {
				// It differs from the last image only where the node has not been, which a whole boot undoes.
				p = sharedPlace(t, r, func() tree {
					image := newImage()
					maps.DeleteFunc(image, func(name string, _ file) bool {
						return model[name] != nil && (model[name].own && model[name].madeOn == "" || under(name, "srv/db"))
					})
					for name, f := range model {
						if under(name, "srv/db") && !f.own && f.has != "" {
							image[name] = reg(f.has)
						}
					}
					return image
				})
			}
			for step := range 8 {
				// An upgrade, or a rollback to any earlier image.
				if images = append(images, newImage()); r.IntN(3) == 0 {
					images[len(images)-1] = images[r.IntN(len(images))]
				}
				image := images[len(images)-1]
				held := p.boot(image)
				inUse := shared && slices.ContainsFunc(paths, func(name string) bool { return under(name, "srv/db") && model[name].own })
				got := read(t, p.dir())
				for _, name := range paths {
					f := model[name]
					wantHeld := f.boot(image[name].Text, inUse && under(name, "srv/db"))
					if got[name].Text != f.has || slices.Contains(held, name) != wantHeld {
						t.Fatalf("boot %d: %s holds %q, the image %q, and held back are %q; want %+v", step, name, got[name].Text, image[name].Text, held, *f)
					}
				}
				name := paths[r.IntN(len(paths))]
				// A directory that the node makes is a change too, which this model leaves out.
				if f := model[name]; f.has != "" && r.IntN(2) == 0 && (f.shipped || !f.own || !strings.HasPrefix(name, "srv")) {
					testenv.Check(t, os.Remove(p.dir()+"/"+name))
					f.edit("")
				} else {
					f.edit(fmt.Sprint("edit ", step))
					write(t, p.dir()+"/"+name, f.has)
				}
			}
		})
	}
}
