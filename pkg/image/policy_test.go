package image_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/image"
)

const (
	accept = `{"type":"insecureAcceptAnything"}`
	reject = `{"type":"reject"}`
)

func policyFor(scope, rule, otherwise string) string {
	return fmt.Sprintf(`{"default":[%s],"transports":{"docker":{%q:[%s]}}}`, otherwise, scope, rule)
}

func signedBy(keys ...string) string {
	return `{"type":"signedBy","keyType":"GPGKeys","keyPaths":["` + strings.Join(keys, `","`) + `"]}`
}

func sigstoreSigned(key string) string {
	return fmt.Sprintf(`{"type":"sigstoreSigned","keyPath":%q,"signedIdentity":{"type":"matchRepository"}}`, key)
}

// Each case is put to skopeo too, which shares podman's code.
func TestAPolicyDecidesAsItDoesForPodman(t *testing.T) {
	s, r, store := testimage.UseSettings(t), testimage.StartRegistry(t), t.TempDir()
	// Not every build of skopeo reads an Ed25519 key.
	gpg, stranger, key, other := testsign.NewGPG(t, "rsa2048"), testsign.NewGPG(t, "rsa2048"), testsign.NewKey(t), testsign.NewKey(t)
	signed, unsigned := r.Host+"/os/node:1", r.Push(t, "os/node:2", testimage.OS("2"))
	gpg.Copy(t, testimage.OS("1").Layout(t), signed, store)
	key.Sign(t, signed, testsign.Legacy)
	copyTag(t, r, "os/node:1", "os/node:moved")
	settings := s.Containers(t, "registries.d/test.yaml", fmt.Sprintf("docker: {%q: {lookaside: 'file://%s', use-sigstore-attachments: true}}", r.Host, store))

	for _, c := range []struct{ name, policy, reason, signer string }{
		{unsigned, policyFor(r.Host, accept, reject), "", ""},
		{signed, policyFor(r.Host+"/os", reject, accept), "policy", ""},
		{signed, policyFor(r.Host+"/other", accept, reject), "policy", ""},
		{signed, policyFor(r.Host+"/os/node", signedBy(gpg.Public), reject), "", "GPG key " + gpg.Fingerprint},
		{signed, policyFor("", signedBy(stranger.Public, gpg.Public), reject), "", "GPG key " + gpg.Fingerprint},
		{signed, policyFor(r.Host, signedBy(stranger.Public), accept), "untrusted-signature", ""},
		{unsigned, policyFor(unsigned, signedBy(gpg.Public), accept), "no-signature", ""},
		{r.Host + "/os/node:moved", policyFor(r.Host, signedBy(gpg.Public), reject), "untrusted-signature", ""},
		{signed, policyFor(r.Host, sigstoreSigned(key.Public), reject), "", "key sha256:"},
		{signed, policyFor(r.Host, sigstoreSigned(other.Public), reject), "untrusted-signature", ""},
		{signed, policyFor(r.Host, signedBy(gpg.Public)+","+sigstoreSigned(other.Public), reject), "untrusted-signature", ""},
	} {
		policy := s.Containers(t, "policy.json", c.policy)
		out, err := exec.Command("skopeo", "--policy", policy, "--registries.d", filepath.Dir(settings),
			"copy", "-q", "--remove-signatures", "--src-tls-verify=false", "docker://"+c.name, "dir:"+t.TempDir()).CombinedOutput()
		if (err == nil) != (c.reason == "") {
			t.Errorf("skopeo disagrees on %s: %v %s", c.policy, err, out)
		}
		// Pinning must not take an image out from under its rule.
		pinned := open(t, c.name, image.Options{Insecure: true, Trust: image.Trust{Etc: t.TempDir()}}).Info().Pinned
		switch {
		case c.signer != "":
			wantSigner(t, c.name, plain, c.signer)
			wantSigner(t, pinned, plain, c.signer)
		case c.reason == "":
			testenv.Check(t, tryOpen(t, c.name, plain))
		default:
			wantError(t, tryOpen(t, c.name, plain), fault.Refused, c.reason)
			wantError(t, tryOpen(t, pinned, plain), fault.Refused, c.reason)
		}
	}

	// The policy must pass, and so must a key.
	s.Containers(t, "policy.json", policyFor(r.Host, signedBy(gpg.Public), reject))
	wantError(t, tryOpen(t, signed, withKeys(other)), fault.Refused, "untrusted-signature")
	if signers := open(t, signed, withKeys(key)).Info().Signers; len(signers) != 2 {
		t.Errorf("the signers are %q", signers)
	}
	s.Containers(t, "policy.json", policyFor(r.Host, reject, accept))
	wantError(t, tryOpen(t, signed, withKeys(key)), fault.Refused, "policy")
}

func TestEachGPGKeyOfAFileIsTrusted(t *testing.T) {
	s, r, store := testimage.UseSettings(t), testimage.StartRegistry(t), t.TempDir()
	s.Containers(t, "registries.d/test.yaml", fmt.Sprintf("docker: {%q: {lookaside: 'file://%s'}}", r.Host, store))
	signers := map[string]string{}
	var joined []byte
	for _, version := range []string{"1", "2"} {
		gpg, name := testsign.NewGPG(t, "ed25519"), r.Host+"/os/node:"+version
		gpg.Copy(t, testimage.OS(version).Layout(t), name, store)
		public, err := os.ReadFile(gpg.Public)
		testenv.Check(t, err)
		signers[name], joined = "GPG key "+gpg.Fingerprint, append(joined, public...)
	}
	inline := `{"type":"signedBy","keyType":"GPGKeys","keyData":"` + base64.StdEncoding.EncodeToString(joined) + `"}`
	for _, rule := range []string{signedBy(s.Write(t, "keys.asc", string(joined))), inline} {
		s.Containers(t, "policy.json", policyFor(r.Host, rule, reject))
		standalone, err := plain.Trust.StandalonePolicy()
		testenv.Check(t, err)
		carried := image.Options{Insecure: true, Trust: image.Trust{Policy: s.Write(t, "standalone.json", string(standalone))}}
		for name, signer := range signers {
			wantSigner(t, name, plain, signer)
			wantSigner(t, name, carried, signer)
		}
	}
	s.Containers(t, "policy.json", policyFor(r.Host, signedBy(s.Write(t, "cut.asc", string(joined[:len(joined)-100]))), reject))
	wantError(t, tryOpen(t, r.Host+"/os/node:1", plain), fault.Usage, "trust-settings", "cut.asc", "key 2")
}

func TestAGPGSignatureFromTheFutureBlamesTheClock(t *testing.T) {
	s, r, store := testimage.UseSettings(t), testimage.StartRegistry(t), t.TempDir()
	gpg, stranger, name := testsign.NewGPG(t, "ed25519"), testsign.NewGPG(t, "ed25519"), r.Host+"/os/node:1"
	gpg.SetClock(t, time.Now().AddDate(5, 0, 0))
	gpg.Copy(t, testimage.OS("1").Layout(t), name, store)
	s.Containers(t, "policy.json", policyFor(r.Host, signedBy(gpg.Public), reject))
	wantError(t, tryOpen(t, name, plain), fault.Refused, "no-signature", "registries.d")
	s.Containers(t, "registries.d/test.yaml", fmt.Sprintf("docker: {%q: {lookaside: 'file://%s'}}", r.Host, store))
	wantError(t, tryOpen(t, name, plain), fault.Later, "clock", "set the clock")
	s.Containers(t, "policy.json", policyFor(r.Host, signedBy(stranger.Public), reject))
	wantError(t, tryOpen(t, name, plain), fault.Refused, "untrusted-signature")
}

func TestAPolicyTakesTheIndexsSignatureAndNamesABundle(t *testing.T) {
	s, r, key := testimage.UseSettings(t), testimage.StartRegistry(t), testsign.NewKey(t)
	s.Containers(t, "policy.json", policyFor(r.Host, sigstoreSigned(key.Public), reject))
	name, _ := pushIndex(t, r, "os/node:1", entry(t, testimage.OS("1"), "linux/"+runtime.GOARCH))
	key.Sign(t, name, testsign.Bundle)
	wantError(t, tryOpen(t, name, plain), fault.Refused, "no-signature", "--key can check")
	key.Sign(t, name, testsign.Legacy)
	wantSigner(t, name, plain, "key")
	wantSigner(t, export(t, name, plain), plain, "key")
}

func TestAPolicyServesAcrossAnAirGapAndOnAnotherMachine(t *testing.T) {
	s, r, store := testimage.UseSettings(t), testimage.StartRegistry(t), t.TempDir()
	gpg, name := testsign.NewGPG(t, "ed25519"), r.Host+"/os/node:1"
	gpg.Copy(t, testimage.OS("1").Layout(t), name, store)
	var down atomic.Bool
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			http.FileServer(http.Dir(store)).ServeHTTP(w, r)
		}
	}))
	defer web.Close()
	s.Containers(t, "registries.d/test.yaml", fmt.Sprintf("docker: {%q: {lookaside: %q}}", r.Host, web.URL))
	signed := export(t, name, plain)
	unsigned, foreign := export(t, r.Push(t, "os/node:2", testimage.OS("2")), plain), export(t, r.Push(t, "free/app:1", testimage.OS("3")), plain)

	// This is the policy of a system that is mounted elsewhere.
	public, err := os.ReadFile(gpg.Public)
	testenv.Check(t, err)
	s.Write(t, "node/etc/pki/release.asc", string(public))
	s.Write(t, "node/etc/containers/policy.json", fmt.Sprintf(`{"default":[%s],"transports":{"docker":{%q:[%s],%q:[%s]}}}`,
		reject, r.Host+"/os", signedBy("/etc/pki/release.asc"), r.Host+"/free", accept))
	o := hasty
	o.Trust.Etc = s.Home + "/node/etc"
	wantSigner(t, name, o, "GPG key "+gpg.Fingerprint)
	down.Store(true)
	wantError(t, tryOpen(t, name, o), fault.Later, "signature-unavailable", "502")

	standalone, err := o.Trust.StandalonePolicy()
	testenv.Check(t, err)
	testenv.Check(t, os.Remove(o.Trust.Etc+"/pki/release.asc"))
	wantError(t, tryOpen(t, signed, o), fault.Usage, "trust-settings", "release.asc")
	o.Trust = image.Trust{Policy: s.Write(t, "standalone.json", string(standalone))}
	wantSigner(t, signed, o, "GPG key "+gpg.Fingerprint)
	wantError(t, tryOpen(t, unsigned, o), fault.Refused, "no-signature")
	// Claiming a name that needs no signature gains a file nothing.
	wantError(t, tryOpen(t, foreign, o), fault.Refused, "policy")

	scope := filepath.Dir(strings.TrimPrefix(unsigned, "oci-archive:"))
	o.Trust.Policy = s.Write(t, "stick.json", fmt.Sprintf(`{"default":[%s],"transports":{"oci-archive":{%q:[%s]}}}`, reject, scope, accept))
	testenv.Check(t, tryOpen(t, unsigned, o))
	wantError(t, tryOpen(t, foreign, o), fault.Refused, "policy")
}

func TestAFailedExportLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	l, dir := newLink(t, 1<<20), t.TempDir()
	testenv.Check(t, os.WriteFile(dir+"/image.tar", []byte("old"), 0o644))
	name, _ := l.through(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(testimage.Writing(w, func(b []byte) (int, error) { return w.Write(make([]byte, len(b))) }), r)
	})
	img := open(t, name, plain)
	wantError(t, img.Export(t.Context(), dir+"/image.tar", image.ExtractOptions{}), fault.Later, "damaged-download", l.layer)
	wantError(t, img.Export(t.Context(), dir, image.ExtractOptions{}), fault.Usage, "bad-name")
	wantFile(t, dir, "image.tar", "old")
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("it left %v", entries)
	}
}
