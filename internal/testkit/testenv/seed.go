package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
)

// Seed returns the seed for a suite's random choices, and logs it.
func Seed(tb testing.TB) uint64 {
	tb.Helper()
	seed, err := ChooseSeed()
	Check(tb, err)
	tb.Logf("SEED=%d repeats this test's random choices", seed)
	return seed
}

// ChooseSeed returns $SEED, or else the first digits of the commit's hash, so that
// each commit tries other cases. Outside a git checkout it returns 1.
func ChooseSeed() (uint64, error) {
	if text := os.Getenv("SEED"); text != "" {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return 0, fmt.Errorf("SEED must be a whole number, not %q", text)
		}
		return seed, nil
	}
	if commit, err := exec.Command("git", "rev-parse", "HEAD").Output(); err == nil {
		return strconv.ParseUint(string(commit[:7]), 16, 64)
	}
	return 1, nil
}
