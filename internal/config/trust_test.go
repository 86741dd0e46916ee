package config

import (
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestASourceRepositorySurvivesEachWayOfWritingIt(t *testing.T) {
	want := []Identity{{Issuer: "https://login.example", Identity: "ci", TrustedRoot: "/root.json", SourceRepository: "https://ci.example/team/os"}}
	const entry = "trust:\n  keyless:\n  - identity: ci\n    trustedRoot: /root.json\n    issuer: https://login.example"
	c, err := loadText(t, entry+"\n    sourceRepository: https://ci.example/team/os")
	testenv.Check(t, err)
	printed, err := c.YAML()
	testenv.Check(t, err)
	installed, err := Install{Trust: c.Trust}.Marshal()
	testenv.Check(t, err)
	for _, text := range []string{string(printed), string(installed), entry + " for https://ci.example/team/os"} {
		if c, err := loadText(t, text); err != nil || !slices.Equal(c.Trust.Keyless, want) {
			t.Errorf("got %+v, %v from\n%s", c.Trust.Keyless, err, text)
		}
	}
	for rest, says := range map[string]string{
		"\n    sourceRepository:":         "no value",
		"\n    sourceRepository: ''":      "empty",
		" for a\n    sourceRepository: b": "keep one",
	} {
		if _, err := loadText(t, entry+rest); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("for %q want %q, got %v", rest, says, err)
		}
	}
}
