package reason_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheManualListsEveryWord(t *testing.T) {
	reasons, rest, _ := strings.Cut(read(t, "docs/reasons.md"), "\n## Events\n")
	events, checks, _ := strings.Cut(rest, "\n## Checks\n")
	for file, section := range map[string]string{
		"internal/base/reason/reason.go": reasons,
		"internal/state/events.go":       events,
		"internal/finding/checks.go":     checks,
	} {
		constants := matches(` = "(.*)"`, read(t, file))
		listed := matches("`(.*?)`", strings.Join(matches(`(?m)^\|(.*?)\|`, section), ""))
		if len(constants) == 0 {
			t.Errorf("%s has no constants", file)
		}
		for _, word := range constants {
			if !slices.Contains(listed, word) {
				t.Errorf("docs/reasons.md lacks %q, which %s has", word, file)
			}
		}
		for _, word := range listed {
			if !slices.Contains(constants, word) {
				t.Errorf("docs/reasons.md lists %q, which %s lacks", word, file)
			}
		}
	}
}

func TestTheExitCodesNameOnlyRealReasons(t *testing.T) {
	constants := matches(` = "(.*)"`, read(t, "internal/base/reason/reason.go"))
	_, table, _ := strings.Cut(read(t, "docs/reference.md"), "\n## Exit codes\n")
	lastCells := matches(`(?m)^\| \d+ \|.*\|(.*)\|$`, table)
	if len(lastCells) == 0 {
		t.Fatal("docs/reference.md has no table of exit codes")
	}
	for _, word := range matches("`(.*?)`", strings.Join(lastCells, "")) {
		if !slices.Contains(constants, word) {
			t.Errorf("docs/reference.md names the reason %q, which does not exist", word)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile("../../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// matches gives the first group of each match.
func matches(pattern, text string) (groups []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}
