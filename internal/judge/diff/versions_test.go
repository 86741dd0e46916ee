package diff

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// versionPairs gives versions that mostly begin alike, so that their ends decide.
func versionPairs(count int, separators ...string) (pairs [][2]string) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	words := func() (s string) {
		for range random.IntN(3) {
			s += pick(separators...) + pick("0", "1", "01", "9", "10", "a", "rc", "Z", "20260101000000000000001")
		}
		return s
	}
	for range count {
		start := "1" + words()
		version := func() string { return pick("", "", "", "", "0:", "1:") + start + words() + "-1" + words() }
		pairs = append(pairs, [2]string{version(), version()})
	}
	return pairs
}

func TestVersionsHaveTheOrderOfTheRealTools(t *testing.T) {
	for _, tool := range []struct {
		program, script string // the script prints the order of $a and $b
		compare         func(a, b string) int
		pairs           [][2]string
	}{
		{"dpkg", `if dpkg --compare-versions $a lt $b; then echo -1; elif dpkg --compare-versions $a eq $b; then echo 0; else echo 1; fi`,
			compareDpkg, versionPairs(200, "", ".", "+", "~")},
		{"rpm", `rpm --eval "%{lua:print(rpm.vercmp('$a', '$b'))}"`, compareRPM, versionPairs(300, "", ".", "_", "..", "~", "^")},
		{"vercmp", `vercmp $a $b`, comparePacman, versionPairs(500, "", ".", "+", "..")},
	} {
		t.Run(tool.program, func(t *testing.T) {
			t.Parallel()
			testenv.Need(t, tool.program)
			args := []string{"-c", "while [ $# -gt 0 ]; do a=$1 b=$2; shift 2; " + tool.script + "; done", "-"}
			for _, pair := range tool.pairs {
				args = append(args, pair[:]...)
			}
			answers := strings.Fields(testenv.Run(t, "sh", args...))
			for i, pair := range tool.pairs {
				if got := fmt.Sprint(cmp.Compare(tool.compare(pair[0], pair[1]), 0)); got != answers[i] {
					t.Errorf("%q: got %s, and %s says %s", pair, got, tool.program, answers[i])
				}
			}
		})
	}
}

func TestAPKVersionsAscend(t *testing.T) {
	versions := strings.Fields(`0.9-r0 1.0_alpha-r0 1.0_alpha2-r0 1.0_beta1-r0 1.0_pre1-r0 1.0_rc1-r0 1.0_rc1_p1-r0 1.0_rc10-r0 1.0-r0 1.0-r2 1.0-r10
		1.0_git20240101-r0 1.0_p1-r0 1.0a-r0 1.0b-r0 1.0.1-r0 1.09-r0 1.1-r0 1.9-r0 1.10-r0 10-r0`)
	for i, a := range versions {
		for j, b := range versions {
			if got := cmp.Compare(compareAPK(a, b), 0); got != cmp.Compare(i, j) {
				t.Errorf("%s and %s: got %d", a, b, got)
			}
		}
	}
}

func FuzzVersions(f *testing.F) {
	f.Add("1:2.0~rc1-1", "2.0^1_p3-r2")
	f.Add("\xff\n-", ":")
	f.Fuzz(func(t *testing.T, a, b string) {
		for _, m := range managers {
			if cmp.Compare(m.compare(a, b), 0) != -cmp.Compare(m.compare(b, a), 0) || m.compare(a, a) != 0 {
				t.Errorf("%s has no order for %q and %q", m.name, a, b)
			}
		}
	})
}
