package testimage

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Settings is a home directory with podman's files in it, in place of the
// host's: no mirror, no login, no proxy, and a policy that accepts anything.
type Settings struct{ Home string }

// NewSettings makes one in dir.
func NewSettings(dir string) (Settings, error) {
	s := Settings{dir}
	for name, content := range map[string]string{
		"registries.conf": "", "policy.json": `{"default":[{"type":"insecureAcceptAnything"}]}`,
	} {
		if _, err := s.write(".config/containers/"+name, content); err != nil {
			return s, err
		}
	}
	return s, nil
}

// UseSettings makes one, and puts it in effect until the test ends.
func UseSettings(tb testing.TB) Settings {
	tb.Helper()
	s, err := NewSettings(tb.TempDir())
	testenv.Check(tb, err)
	for name, value := range s.Env() {
		tb.Setenv(name, value)
	}
	return s
}

// Env is the variables that put the settings in effect.
func (s Settings) Env() map[string]string {
	return map[string]string{
		"HOME": s.Home, "XDG_CONFIG_HOME": s.Home + "/.config", "XDG_RUNTIME_DIR": s.Home,
		"CONTAINERS_REGISTRIES_CONF": s.Home + "/.config/containers/registries.conf",
		"CONTAINERS_POLICY_JSON":     "", "REGISTRY_AUTH_FILE": "", "DOCKER_CONFIG": "",
		"HTTP_PROXY": "", "HTTPS_PROXY": "", "NO_PROXY": "", "http_proxy": "", "https_proxy": "", "no_proxy": "",
	}
}

// Write puts a file below the home directory, and returns its path.
func (s Settings) Write(tb testing.TB, name, content string) string {
	tb.Helper()
	path, err := s.write(name, content)
	testenv.Check(tb, err)
	return path
}

// Containers is Write for what would be below /etc/containers.
func (s Settings) Containers(tb testing.TB, name, content string) string {
	tb.Helper()
	return s.Write(tb, ".config/containers/"+name, content)
}

func (s Settings) write(name, content string) (string, error) {
	path := filepath.Join(s.Home, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	return path, os.WriteFile(path, []byte(content), 0o700)
}
