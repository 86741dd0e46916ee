// Package testsign signs test images with the real cosign, skopeo and gpg.
package testsign

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

// Format is one of cosign's two, as the flag that picks it.
type Format string

// The formats.
const (
	Bundle Format = "--new-bundle-format=true"
	Legacy Format = "--new-bundle-format=false"
)

// Formats has both, by name.
var Formats = map[string]Format{"bundle": Bundle, "legacy": Legacy}

// Key is a cosign key pair.
type Key struct{ Public, private string }

// NewKey makes one.
func NewKey(tb testing.TB) Key {
	tb.Helper()
	prefix := filepath.Join(tb.TempDir(), "cosign")
	Cosign(tb, "generate-key-pair", "--output-key-prefix", prefix)
	return Key{prefix + ".pub", prefix + ".key"}
}

// ImportKey takes over a private key in PEM form.
func ImportKey(tb testing.TB, pem []byte) Key {
	tb.Helper()
	prefix := filepath.Join(tb.TempDir(), "cosign")
	testenv.Check(tb, os.WriteFile(prefix+".pem", pem, 0o600))
	Cosign(tb, "import-key-pair", "-y", "--key", prefix+".pem", "--output-key-prefix", prefix)
	return Key{prefix + ".pub", prefix + ".key"}
}

// Sign signs an image in a registry, with no log.
func (k Key) Sign(tb testing.TB, name string, format Format, flags ...string) {
	tb.Helper()
	k.run(tb, "sign", name, format, flags...)
}

// Attest attaches a signed statement that is not a signature.
func (k Key) Attest(tb testing.TB, name string, format Format) {
	tb.Helper()
	predicate := filepath.Join(tb.TempDir(), "predicate.json")
	testenv.Check(tb, os.WriteFile(predicate, []byte(`{"scanned":true}`), 0o600))
	k.run(tb, "attest", name, format, "--predicate", predicate, "--type", "https://registry.example/scan/v1")
}

func (k Key) run(tb testing.TB, verb, name string, format Format, flags ...string) {
	tb.Helper()
	args := []string{verb, "-y", "--key", k.private, "--use-signing-config=false", "--tlog-upload=false", "--allow-http-registry", string(format)}
	Cosign(tb, append(append(args, flags...), name)...)
}

// Cosign runs cosign where it can reach loopback only: a dead proxy takes the rest.
func Cosign(tb testing.TB, args ...string) {
	tb.Helper()
	dead := "http://" + testimage.DeadHost(tb)
	run(tb, []string{"HOME=" + tb.TempDir(), "COSIGN_PASSWORD=", "TUF_MIRROR=" + dead, "HTTPS_PROXY=" + dead, "HTTP_PROXY=" + dead}, "cosign", args...)
}

func run(tb testing.TB, env []string, program string, args ...string) string {
	tb.Helper()
	testenv.Need(tb, program)
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stderr = append(env, "PATH="+os.Getenv("PATH")), &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, stderr.String())
	}
	return string(out)
}
