package kubernetes

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/fleet/kube"
)

// Nodes choose from lists of any age, and a write succeeds if that one slot is free.
func TestNoRacePassesALoweredBudget(t *testing.T) {
	for seed := range uint64(300) {
		random, slots := rand.New(rand.NewPCG(seed, 0)), map[string]kube.Slot{}
		take := func(s kube.Slot) { s.Claim.Node = "a"; slots[s.Name] = s }
		for index := range 20 {
			if random.IntN(2) == 0 {
				take(kube.NewSlot("g", index))
			}
		}
		budget := 1 + random.IntN(15)
		var choices []kube.Slot
		for range 200 {
			switch names := slices.Sorted(maps.Keys(slots)); random.IntN(3) {
			case 0:
				choices = append(choices, freeSlots(slices.Collect(maps.Values(slots)), "g", budget)...)
			case 1:
				if len(names) > 0 && random.IntN(2) == 0 {
					delete(slots, names[random.IntN(len(names))])
				}
			default:
				if len(choices) > 0 {
					if take(choices[random.IntN(len(choices))]); len(slots) > max(budget, len(names)) {
						t.Fatalf("seed %d: %d slots are held, with a budget of %d", seed, len(slots), budget)
					}
				}
			}
		}
	}
}
