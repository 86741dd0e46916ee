package vm_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
)

var sample = flag.Bool("sample", true, "check only a sample of the power cuts, which the seed chooses")

// sampled picks the number for a full run of a power-cut suite, or the one for a sample.
func sampled(full, few int) int {
	if *sample {
		return few
	}
	return full
}

// someOfEachKind keeps a few cuts at a flush, a few between two flushes, one for each kind of
// torn block, and those that must be booted. It also returns how many are at a flush.
func someOfEachKind(r *rand.Rand, cuts []cut) (kept []cut, flushes int) {
	taken := map[string]int{}
	for _, c := range shuffled(r, cuts) {
		kind, limit := fmt.Sprint(c.partial, c.torn, c.block), 1
		if c.torn == 0 && c.block == "" {
			limit = 6
		}
		if taken[kind]++; taken[kind] <= limit || c.boot {
			if kept = append(kept, c); !c.partial {
				flushes++
			}
		}
	}
	return kept, flushes
}
