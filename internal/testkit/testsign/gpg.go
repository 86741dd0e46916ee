package testsign

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// The distribution's skopeo can sign. The newer one ahead of it on PATH cannot.
const signingSkopeo = "/usr/bin/skopeo"

// GPG is an OpenPGP key, in a keyring of its own.
type GPG struct {
	Fingerprint string
	Public      string // the file, armoured
	env         []string
}

// NewGPG makes a key of an algorithm such as ed25519 or rsa2048.
func NewGPG(tb testing.TB, algorithm string) GPG {
	tb.Helper()
	testenv.Need(tb, "gpg", "gpgconf", signingSkopeo)
	// The agent's socket is in here, and a test's own directory may be too long for one.
	home, err := os.MkdirTemp("", "gpg")
	testenv.Check(tb, err)
	g := GPG{Public: filepath.Join(home, "public.asc"), env: []string{"GNUPGHOME=" + home, "HOME=" + home}}
	tb.Cleanup(func() {
		run(tb, g.env, "gpgconf", "--kill", "all")
		_ = os.RemoveAll(home)
	})
	run(tb, g.env, "gpg", "--batch", "--passphrase", "", "--quick-generate-key", "release@registry.example", algorithm, "sign", "never")
	run(tb, g.env, "gpg", "--batch", "--armor", "--output", g.Public, "--export")
	g.Fingerprint = regexp.MustCompile(`fpr:+(\w+)`).FindStringSubmatch(run(tb, g.env, "gpg", "--list-keys", "--with-colons"))[1]
	return g
}

// SetClock makes gpg believe in another time.
func (g GPG) SetClock(tb testing.TB, now time.Time) {
	tb.Helper()
	testenv.Check(tb, os.WriteFile(filepath.Join(filepath.Dir(g.Public), "gpg.conf"), fmt.Appendf(nil, "faked-system-time %d\n", now.Unix()), 0o600))
}

// Copy has skopeo copy an image into a registry, and put its signature in the
// directory lookaside.
func (g GPG) Copy(tb testing.TB, from, name, lookaside string) {
	tb.Helper()
	settings := tb.TempDir()
	testenv.Check(tb, os.WriteFile(filepath.Join(settings, "default.yaml"), fmt.Appendf(nil, "default-docker: {lookaside: 'file://%s'}\n", lookaside), 0o600))
	run(tb, g.env, signingSkopeo, "--insecure-policy", "--registries.d", settings, "copy", "--quiet", "--dest-tls-verify=false",
		"--sign-by", g.Fingerprint, from, "docker://"+name)
}
