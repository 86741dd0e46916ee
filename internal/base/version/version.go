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
	// A short commit hash, with the g that git describe puts before it.
	hashPattern = regexp.MustCompile(`^g?[0-9a-f]{7,}$`)
	datePattern = regexp.MustCompile(`^20\d\d(0[1-9]|1[0-2])[0-3]\d$`)
	// The kinds of prerelease, the earliest first.
	prereleaseNames = []string{"dev", "snapshot", "alpha", "beta", "pre", "rc"}
)

// Older reports whether a is certainly older than b. It returns false for versions that have no order, such as
// names and commit hashes.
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

// isHash recognises commit hashes that look like numbers, such as "3fa9c1e" and "9312047".
func isHash(match []string) bool {
	if strings.Contains(match[1], ".") {
		return false
	}
	return match[2] != "" && strings.Trim(match[2], "0123456789abcdef") == "" || mayBeHash(match[1])
}

// mayBeHash covers the 4% of short hashes that contain no letter. A longer number is far more likely a timestamp
// or a build number.
func mayBeHash(word string) bool {
	if strings.Trim(word, "0123456789") == "" && (len(word) > 8 || datePattern.MatchString(word)) {
		return false
	}
	return hashPattern.MatchString(word)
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

// compareNumbers compares decimal numbers of any length.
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
		if x == nil || y == nil || mayBeHash(a[i]) || mayBeHash(b[i]) {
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

var runs = regexp.MustCompile(`\d+|\D+`)

// Compare orders two versions of one package. It compares runs of digits as numbers, so 6.10 follows 6.9, and it
// sorts 2.12~rc1 before 2.12-1.
func Compare(a, b string) int {
	split := func(s string) []string { return runs.FindAllString(strings.ReplaceAll(s, "~", "\x00"), -1) }
	return slices.CompareFunc(split(a), split(b), func(x, y string) int {
		if strings.Trim(x+y, "0123456789") == "" {
			return compareNumbers(x, y)
		}
		return cmp.Compare(x, y)
	})
}
