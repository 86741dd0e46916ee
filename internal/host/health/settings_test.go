package health

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestSettingsThatCannotBeRead(t *testing.T) {
	const dropIn, policy = "osupgrade/config.d/a.yaml", "containers/policy.json"
	lostKeyFor := func(scope string) string {
		return `{"default": [{"type": "insecureAcceptAnything"}],
			"transports": {"docker": {"` + scope + `": [{"type": "sigstoreSigned", "keyPath": "/etc/lost.pub"}]}}}`
	}
	for _, tc := range []struct{ file, content, want string }{
		{dropIn, "interval: 1h", ""},
		{dropIn, "intervall: 1h", "intervall"},
		{dropIn, "trust: {keys: /etc/lost.pub}", "lost.pub"},
		{dropIn, "trust: {keys: /etc/garbage}", "garbage"},
		{dropIn, "trust: {keyless: {issuer: a, identity: b, trustedRoot: /etc/garbage}}", "garbage"},
		{policy, "{", "policy"},
		{policy, lostKeyFor("registry.example/os"), "lost.pub"},
		{policy, lostKeyFor("other.example"), ""},
	} {
		etc := t.TempDir()
		testenv.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(etc, tc.file)), 0o755))
		testenv.Check(t, os.WriteFile(filepath.Join(etc, tc.file), []byte(tc.content), 0o644))
		testenv.Check(t, os.WriteFile(filepath.Join(etc, "garbage"), []byte("x"), 0o644))
		err := settingsReadable(config.Source{Etc: etc}, "registry.example/os/node:1")
		if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", tc.content, err, tc.want)
		}
	}
}
