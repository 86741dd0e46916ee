package diff

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	debian "pault.ag/go/debian/version"
)

// compareDpkg uses rpm's order, which accepts any text, for a version that dpkg would refuse.
func compareDpkg(a, b string) int {
	x, errX := debian.Parse(a)
	y, errY := debian.Parse(b)
	if errX != nil || errY != nil {
		return compareRPM(a, b)
	}
	return debian.Compare(x, y)
}

var epochVersionRelease = regexp.MustCompile(`(?s)^(?:(\d*):)?(.*?)(?:-([^-]*))?$`)

// compareParts orders [EPOCH:]VERSION[-RELEASE] by each part in turn.
func compareParts(a, b string, compare func(a, b string) int) int {
	x, y := epochVersionRelease.FindStringSubmatch(a), epochVersionRelease.FindStringSubmatch(b)
	return cmp.Or(compareNumbers(x[1], y[1]), compare(x[2], y[2]), compare(x[3], y[3]))
}

// compareNumbers compares decimal numbers of any length.
func compareNumbers(a, b string) int {
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func isNumber(word string) bool { return word != "" && word[0] >= '0' && word[0] <= '9' }

// compareWords puts letters before numbers.
func compareWords(a, b string) int {
	switch {
	case isNumber(a) && isNumber(b):
		return compareNumbers(a, b)
	case isNumber(a):
		return 1
	case isNumber(b):
		return -1
	}
	return strings.Compare(a, b)
}

var rpmWord = regexp.MustCompile(`\d+|[a-zA-Z]+|[~^]`)

// compareRPM follows rpm's order, in which 1.0~rc < 1.0 < 1.0^git < 1.0.1.
func compareRPM(a, b string) int {
	rank := func(word string) int { return map[string]int{"~": -3, "": -2, "^": -1}[word] }
	words := func(s string) []string { return append(rpmWord.FindAllString(s, -1), "") }
	return compareParts(a, b, func(a, b string) int {
		return slices.CompareFunc(words(a), words(b), func(x, y string) int { return cmp.Or(cmp.Compare(rank(x), rank(y)), compareWords(x, y)) })
	})
}

var pacmanWord = regexp.MustCompile(`([^a-zA-Z0-9]*)(\d+|[a-zA-Z]+)`)

// comparePacman counts the separators before each word. Letters straight after a
// number mark a prerelease: 1.0rc comes before 1.0, and 1.0.a after it.
func comparePacman(a, b string) int {
	type word struct {
		separators int
		text       string
	}
	words := func(s string) (list []word) {
		for _, match := range pacmanWord.FindAllStringSubmatch(s, -1) {
			list = append(list, word{len(match[1]), match[2]})
		}
		// The end of the version counts as a number below all others.
		return append(list, word{0, ""})
	}
	return compareParts(a, b, func(a, b string) int {
		return slices.CompareFunc(words(a), words(b), func(x, y word) int {
			if order := cmp.Compare(x.separators, y.separators); order != 0 || x.text != "" && y.text != "" {
				return cmp.Or(order, compareWords(x.text, y.text))
			}
			rank := func(w word) int {
				if isNumber(w.text) {
					return 1
				}
				return -min(len(w.text), 1)
			}
			return cmp.Compare(rank(x), rank(y))
		})
	})
}

var (
	apkVersion = regexp.MustCompile(`^(\d+(?:\.\d+)*)([a-z]?)((?:_(?:alpha|beta|pre|rc|cvs|svn|git|hg|p)\d*)*)(?:~[0-9a-f]+)?(?:-r(\d+))?$`)
	apkSuffix  = regexp.MustCompile(`_([a-z]*)(\d*)`)
	// apkSuffixes are in order, with "" for the release itself.
	apkSuffixes = []string{"alpha", "beta", "pre", "rc", "", "cvs", "svn", "git", "hg", "p"}
)

// compareAPK compares NUMBERS[LETTER][_SUFFIX[NUMBER]]...[~COMMIT][-rREVISION]. For any other
// text it uses rpm's order.
func compareAPK(a, b string) int {
	x, y := apkVersion.FindStringSubmatch(a), apkVersion.FindStringSubmatch(b)
	if x == nil || y == nil {
		return compareRPM(a, b)
	}
	first, second := strings.Split(x[1], "."), strings.Split(y[1], ".")
	suffixes := func(s string) [][]string { return apkSuffix.FindAllStringSubmatch(s+"_", -1) }
	return cmp.Or(
		compareNumbers(first[0], second[0]),
		slices.CompareFunc(first[1:], second[1:], func(m, n string) int {
			// A leading zero makes it a fraction: 1.09 comes before 1.1.
			if m[0] == '0' || n[0] == '0' {
				return strings.Compare(m, n)
			}
			return compareNumbers(m, n)
		}),
		strings.Compare(x[2], y[2]),
		slices.CompareFunc(suffixes(x[3]), suffixes(y[3]), func(m, n []string) int {
			return cmp.Or(cmp.Compare(slices.Index(apkSuffixes, m[1]), slices.Index(apkSuffixes, n[1])), compareNumbers(m[2], n[2]))
		}),
		compareNumbers(x[4], y[4]),
		strings.Compare(a, b), // commits have no order, but must not compare as equal
	)
}
