package state

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
)

// Whatever the history and the damage, giving up all that is expendable leaves
// a deployment in as good a condition as the best one before.
func TestTheBestDeploymentIsNeverExpendable(t *testing.T) {
	best := func(ds []*Deployment) Condition {
		return slices.MinFunc(ds, func(a, b *Deployment) int { return int(a.Condition - b.Condition) }).Condition
	}
	for seed := range uint64(2000) {
		random, m := rand.New(rand.NewPCG(seed, 1)), installed(t)
		for range random.IntN(30) {
			if m.step(random); random.IntN(2) == 0 {
				m.boot()
			}
		}
		if random.IntN(2) == 0 {
			m.Booted = 0
		}
		for _, d := range m.Deployments {
			if c := Condition(random.IntN(7)); c <= Incomplete && c != Whole {
				d.Note(c, errors.New("damaged"))
			}
		}
		gone := m.Expendable()
		left := slices.DeleteFunc(slices.Clone(m.Deployments), func(d *Deployment) bool { return slices.Contains(gone, d) })
		if !slices.Contains(left, m.Current()) || !slices.Contains(left, m.Default()) || best(left) != best(m.Deployments) {
			t.Fatalf("seed %d: of %q, %d are left, and the best is in condition %d", seed, m, len(left), best(left))
		}
		if m.Default().Condition == Whole && len(left) > 2 {
			t.Fatalf("seed %d: of %q, %d stay beside a whole default", seed, m, len(left))
		}
	}
}

func TestOnlyAChoiceInTheMenuPausesTracking(t *testing.T) {
	chosen, passedOver := installed(t).arm("b").boot().confirm().choose(1), installed(t).arm("b").boot().confirm().choose(1)
	passedOver.Find(2).Note(BadKernel, errors.New("damaged"))
	chosen.Started()
	passedOver.Started()
	if chosen.Paused == nil || chosen.Paused.Why != "menu" || chosen.String() != "*2:good 1:good" {
		t.Errorf("after a choice in the menu: %q, %+v", chosen, chosen.Paused)
	}
	if passedOver.Paused != nil || passedOver.Order.Good[0] != 1 {
		t.Errorf("after GRUB passed over a damaged default: %+v, %+v", passedOver.Order, passedOver.Paused)
	}
}
