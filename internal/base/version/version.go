// Package version tells a downgrade from an upgrade, where the versions allow it.
package version

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

var (
	versionPattern = regexp.MustCompile(`^[vV]?(\d+(?:\.\d+)*)([-~_.a-zA-Z][^+]*)?(?:\+.*)?$`)
	wordPattern    = regexp.MustCompile(`^([a-z]*)(\d*)$`)
	// What comes before a release, in order.
	prereleaseNames = []string{"dev", "snapshot", "alpha", "beta", "pre", "rc"}
)

// Older reports whether a is certainly older than b. Versions that have no
// order, such as names and commit hashes, are not.
func Older(a, b string) bool {
	x, y := versionPattern.FindStringSubmatch(a), versionPattern.FindStringSubmatch(b)
	if x == nil || y == nil || isHash(x) || isHash(y) {
		return false
	}
	if c := compareCore(strings.Split(x[1], "."), strings.Split(y[1], ".")); c != 0 {
		return c < 0
	}
	if isPrerelease(x[2]) != isPrerelease(y[2]) {
		return isPrerelease(x[2])
	}
	return olderSuffix(words(x[2]), words(y[2]))
}

// isHash spots "3fa9c1e", which only begins like a number.
func isHash(match []string) bool {
	return !strings.Contains(match[1], ".") && match[2] != "" && strings.Trim(match[2], "0123456789abcdef") == ""
}

func compareCore(a, b []string) int {
	for i := range max(len(a), len(b)) {
		if c := compareNumbers(elementOrEmpty(a, i), elementOrEmpty(b, i)); c != 0 {
			return c
		}
	}
	return 0
}

func elementOrEmpty(list []string, i int) string {
	if i < len(list) {
		return list[i]
	}
	return ""
}

// compareNumbers takes digits of any length.
func compareNumbers(a, b string) int {
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func words(suffix string) []string {
	return strings.FieldsFunc(strings.ToLower(suffix), func(r rune) bool { return strings.ContainsRune("-~_.", r) })
}

func isPrerelease(suffix string) bool {
	return strings.HasPrefix(suffix, "~") || slices.Contains(prereleaseNames, strings.TrimRight(elementOrEmpty(words(suffix), 0), "0123456789"))
}

func olderSuffix(a, b []string) bool {
	a, b = joinPrerelease(a), joinPrerelease(b)
	for i := range min(len(a), len(b)) {
		if a[i] == b[i] {
			continue
		}
		x, y := wordPattern.FindStringSubmatch(a[i]), wordPattern.FindStringSubmatch(b[i])
		if x == nil || y == nil {
			return false
		}
		if x[1] != y[1] {
			i, j := slices.Index(prereleaseNames, x[1]), slices.Index(prereleaseNames, y[1])
			return i >= 0 && i < j
		}
		return compareNumbers(x[2], y[2]) < 0
	}
	return false
}

// joinPrerelease makes "rc.2" and "rc2" the same.
func joinPrerelease(words []string) []string {
	if len(words) > 1 && slices.Contains(prereleaseNames, words[0]) {
		return append([]string{words[0] + words[1]}, words[2:]...)
	}
	return words
}
