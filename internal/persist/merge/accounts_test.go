package merge

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Allocations stand for the work, since each look at a line splits it.
func TestRangesCostWhatTheyNumber(t *testing.T) {
	cost := func(count int) float64 {
		var mine, theirs strings.Builder
		for i := range count {
			fmt.Fprintf(&mine, "mine%d:%d:10\n", i, 100000+10*i)
			fmt.Fprintf(&theirs, "theirs%d:%d:10\n", i, 100000+10*(count/2+i))
		}
		etc, image := newEtc(t, tree{"subuid": reg("")}, tree{"subuid": reg(mine.String())}), tree{"subuid": reg(theirs.String())}.write(t)
		return testing.AllocsPerRun(1, func() {
			_, err := etc.Compare(image)
			testenv.Check(t, err)
		})
	}
	if small, large := cost(250), cost(1000); large > 5*small {
		t.Errorf("four times the ranges take %v allocations in place of %v", large, small)
	}
}

func TestOnlyRangesThatOverlapAnotherUsersMove(t *testing.T) {
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 0))
		draw := func() (text string) {
			for range r.IntN(6) {
				text += fmt.Sprintf("u%d:%d:%d\n", r.IntN(3), r.IntN(40), 1+r.IntN(12))
			}
			return text
		}
		mine := draw()
		both := []byte(mine + draw())
		node, before, after := parseLines([]byte(mine), true), parseLines(both, true), parseLines(both, true)
		separateRanges(after, node)
		for key, line := range before.text {
			a := parseRange(line)
			overlaps := node.text[key] == "" && slices.ContainsFunc(node.order, func(other lineKey) bool {
				b := parseRange(node.text[other])
				return a.user != b.user && a.start < b.end && b.start < a.end
			})
			if moved := after.text[key] != line; moved != overlaps {
				t.Fatalf("seed %d: beside %q, %s became %s", seed, mine, line, after.text[key])
			}
		}
	}
}

func TestAnAccountThatTheNodeMadeAndDeletedStaysDeleted(t *testing.T) {
	root, both := tree{"passwd": reg("root:x:0:0\n")}, tree{"passwd": reg("root:x:0:0\nme:x:5:5\n")}
	etc, _ := carry(t, newEtc(t, root, both), both)
	testenv.Check(t, os.WriteFile(etc.Dir+"/passwd", []byte(root["passwd"].Text), 0o644))
	etc, held := carry(t, etc, both)
	want(t, etc.Dir, root)
	wantHeld(t, held)
}

func TestTheAccountsOfAnEmptiedFileAreHeldBack(t *testing.T) {
	image := tree{"passwd": reg("root:x:0:0\napp:x:5:5\n"), "shadow": reg("root:*\napp:!\n")}
	_, held := carry(t, newEtc(t, image, tree{"passwd": reg(""), "shadow": reg("root:mine\napp:!\n")}), image)
	wantHeld(t, held, "passwd (app)", "passwd (root)")
}

func BenchmarkMergeMembers(b *testing.B) {
	for _, count := range []int{5000, 50000} {
		var list strings.Builder
		for i := range count {
			fmt.Fprintf(&list, "user%d,", i)
		}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for base := list.String(); b.Loop(); {
				if got, _ := mergeMembers(base, base+"mine", base+"theirs"); got != base+"mine,theirs" {
					b.Fatal("the members are not merged")
				}
			}
		})
	}
}
