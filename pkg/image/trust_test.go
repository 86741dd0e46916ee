package image_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/sigstore/sigstore/pkg/cryptoutils"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func withKeys(keys ...testsign.Key) image.Options {
	o := plain
	for _, key := range keys {
		o.Trust.Keys = append(o.Trust.Keys, key.Public)
	}
	return o
}

// wantSigner returns the one signer, whose name starts as given.
func wantSigner(t *testing.T, name string, o image.Options, start string) string {
	t.Helper()
	signers := open(t, name, o).Info().Signers
	if len(signers) != 1 || !strings.HasPrefix(signers[0], start) {
		t.Fatalf("%s is signed by %q, want %s", name, signers, start)
	}
	return signers[0]
}

func export(t *testing.T, name string, o image.Options) string {
	t.Helper()
	file := t.TempDir() + "/image.tar"
	testenv.Check(t, open(t, name, o).Export(t.Context(), file, image.ExtractOptions{}))
	return "oci-archive:" + file
}

func tagFor(digest string) string { return strings.Replace(digest, ":", "-", 1) }

// copyTag puts the manifest of one tag under another, with all that it holds.
func copyTag(t *testing.T, r *testimage.Registry, from, to string) {
	t.Helper()
	found, err := remote.Get(r.Ref(t, from))
	testenv.Check(t, err)
	testenv.Check(t, remote.Push(r.Ref(t, to), found))
}

func TestCosignSignaturesInEachFormatAndRegistry(t *testing.T) {
	t.Parallel()
	ours, theirs := testsign.NewKey(t), testsign.NewKey(t)
	for what, c := range map[string]struct {
		start  func(testing.TB) *testimage.Registry
		format testsign.Format
	}{
		"legacy":                 {testimage.StartRegistry, testsign.Legacy},
		"legacy among referrers": {testimage.StartReferrersRegistry, testsign.Legacy},
		"bundle under a tag":     {testimage.StartRegistry, testsign.Bundle},
		"bundle among referrers": {testimage.StartReferrersRegistry, testsign.Bundle},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			r := c.start(t)
			name := r.Push(t, "os/node:1", testimage.OS("1"))
			wantError(t, tryOpen(t, name, withKeys(ours)), fault.Refused, "no-signature", "found no signature")
			ours.Attest(t, name, c.format)
			wantError(t, tryOpen(t, name, withKeys(ours)), fault.Refused, "no-signature")
			wantError(t, tryOpen(t, export(t, name, plain), withKeys(ours)), fault.Refused, "no-signature")
			theirs.Sign(t, name, c.format)
			wantError(t, tryOpen(t, name, withKeys(ours)), fault.Refused, "untrusted-signature", "another key")

			// Rotation: either key will do, and each that signed is named.
			them := wantSigner(t, name, withKeys(ours, theirs), "key sha256:")
			ours.Sign(t, name, c.format)
			us := wantSigner(t, name, withKeys(ours), "key sha256:")
			if both := open(t, name, withKeys(ours, theirs)).Info().Signers; us == them || !slices.Contains(both, us) || !slices.Contains(both, them) {
				t.Errorf("%s and %s signed, and got %q", us, them, both)
			}
			if signers := open(t, name, plain).Info().Signers; len(signers) > 0 {
				t.Errorf("with no key the signers are %q", signers)
			}

			archive := export(t, name, plain)
			wantSigner(t, archive, withKeys(ours), us)
			wantSigner(t, export(t, archive, plain), withKeys(ours), us)
			wantVersion(t, archive, withKeys(ours), "1")
			testenv.Run(t, "skopeo", "--insecure-policy", "copy", "-q", archive+":1", "oci:"+t.TempDir()+":copy")
		})
	}
}

func TestASignatureCoversOnlyItsOwnImage(t *testing.T) {
	t.Parallel()
	r, key := testimage.StartRegistry(t), testsign.NewKey(t)
	for what, format := range testsign.Formats {
		suffix := map[string]string{"legacy": ".sig"}[what]
		good, evil := testimage.OS("good"), testimage.OS("evil")
		repo := "os/" + what
		name := r.Push(t, repo+":1", good)
		key.Sign(t, name, format)

		// The tag moves once it has been asked for.
		proxy := r.Proxy(t)
		proxy.Set(testimage.OnPath("/manifests/1", func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			next.ServeHTTP(w, req)
			r.Push(t, repo+":1", evil)
		}))
		if format == testsign.Bundle {
			wantVersion(t, proxy.Host+"/"+repo+":1", withKeys(key), "good")
		} else {
			// The older format signs the name, which is not the proxy's.
			wantError(t, tryOpen(t, proxy.Host+"/"+repo+":1", withKeys(key)), fault.Refused, "untrusted-signature", "signed it as "+r.Host)
		}
		if asked := proxy.Requests("/manifests/1"); len(asked) != 1 {
			t.Errorf("the tag was resolved by %q", asked)
		}

		r.Push(t, repo+":1", evil)
		copyTag(t, r, repo+":"+tagFor(good.Digest(t))+suffix, repo+":"+tagFor(evil.Digest(t))+suffix)
		wantError(t, tryOpen(t, name, withKeys(key)), fault.Refused, "untrusted-signature", "another image")
	}
}

func TestTheIndexOrTheManifestMayBeSigned(t *testing.T) {
	t.Parallel()
	r, key := testimage.StartRegistry(t), testsign.NewKey(t)
	here, other := testimage.OS("here"), testimage.OS("other")
	push := func(repo string) (string, string) {
		return pushIndex(t, r, repo+":1", entry(t, here, "linux/"+runtime.GOARCH), entry(t, other, "linux/riscv64"))
	}
	for what, format := range testsign.Formats {
		name, _ := push(what + "/index")
		key.Sign(t, name, format)
		wantSigner(t, open(t, name, withKeys(key)).Info().Pinned, withKeys(key), "key")
		wantVersion(t, export(t, name, plain), withKeys(key), "here")

		name, _ = push(what + "/manifest")
		key.Sign(t, r.Host+"/"+what+"/manifest@"+other.Digest(t), format)
		wantError(t, tryOpen(t, name, withKeys(key)), fault.Refused, "no-signature")
		key.Sign(t, r.Host+"/"+what+"/manifest@"+here.Digest(t), format)
		wantVersion(t, export(t, name, withKeys(key)), withKeys(key), "here")
	}
}

func TestKeysOfOtherKinds(t *testing.T) {
	t.Parallel()
	r := testimage.StartRegistry(t)
	p384, err1 := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	rsaKey, err2 := rsa.GenerateKey(rand.Reader, 2048)
	_, edKey, err3 := ed25519.GenerateKey(rand.Reader)
	testenv.Check(t, errors.Join(err1, err2, err3))
	for kind, private := range map[string]crypto.PrivateKey{"p384": p384, "rsa": rsaKey, "ed25519": edKey} {
		pem, err := cryptoutils.MarshalPrivateKeyToPEM(private)
		testenv.Check(t, err)
		key := testsign.ImportKey(t, pem)
		for what, format := range testsign.Formats {
			name := r.Push(t, kind+"/"+what+":1", testimage.OS("1"))
			key.Sign(t, name, format)
			wantSigner(t, name, withKeys(key), "key")
		}
	}
}

func TestImageAndSignatureComeFromAMirrorWithUpstreamDown(t *testing.T) {
	s, r, key := testimage.UseSettings(t), testimage.StartRegistry(t), testsign.NewKey(t)
	upstream := testimage.DeadHost(t)
	useMirrors(t, s, upstream, r.Host+"/cache/upstream")
	for what, format := range testsign.Formats {
		name := upstream + "/os/" + what + ":1"
		key.Sign(t, r.Push(t, "cache/upstream/os/"+what+":1", testimage.OS("1")), format, "--sign-container-identity", upstream+"/os/"+what)
		wantVersion(t, name, withKeys(key), "1")
		if info := open(t, name, withKeys(key)).Info(); info.Repository != upstream+"/os/"+what || !strings.HasPrefix(info.Pinned, name) {
			t.Errorf("the image is known as %+v", info)
		}
	}
}

func TestNotBeingAbleToAskIsNotTheImagesFault(t *testing.T) {
	t.Parallel()
	l, key := newLink(t, 1<<10), testsign.NewKey(t)
	name, proxy := l.through(t, nil)
	o := withKeys(key)
	o.Patience = hasty.Patience
	proxy.Set(testimage.OnPath("/manifests/sha256-", testimage.Status(503)))
	wantError(t, tryOpen(t, name, o), fault.Later, "signature-unavailable", "could not ask", "503")
	proxy.Set(testimage.OnPath("/manifests/sha256-", testimage.Status(403)))
	wantError(t, tryOpen(t, name, o), fault.Failed, "signature-unavailable", "could not ask", "403")
	if asked := proxy.Requests("/blobs/"); len(asked) > 0 {
		t.Errorf("before any signature it asked %q", asked)
	}
}

func TestKeylessSignatures(t *testing.T) {
	t.Parallel()
	const email = "release@registry.example"
	r, ours, theirs := testimage.StartRegistry(t), testsign.StartSigstore(t), testsign.StartSigstore(t)
	trusting := func(issuer, identity, root string) image.Options {
		return image.Options{Insecure: true, Trust: image.Trust{Keyless: []image.Identity{{Issuer: issuer, Identity: identity, TrustedRoot: root}}}}
	}
	for what, format := range testsign.Formats {
		t.Run(what, func(t *testing.T) {
			logged, stamped := r.Push(t, what+"/logged:1", testimage.OS("1")), r.Push(t, what+"/stamped:1", testimage.OS("1"))
			ours.Sign(t, logged, email, format, true)
			ours.Sign(t, stamped, email, format, false)
			right := trusting(testsign.Issuer, email, ours.TrustedRoot)
			wantSigner(t, logged, right, email+" ("+testsign.Issuer)
			wantSigner(t, export(t, logged, plain), right, email)
			wantSigner(t, stamped, trusting(testsign.Issuer, email, ours.RootWithoutLog), email)

			wantError(t, tryOpen(t, stamped, right), fault.Refused, "untrusted-signature", "log")
			wantError(t, tryOpen(t, logged, trusting(testsign.Issuer, "other@registry.example", ours.TrustedRoot)), fault.Refused, "untrusted-signature", email)
			wantError(t, tryOpen(t, logged, trusting("https://other.example", email, ours.TrustedRoot)), fault.Refused, "untrusted-signature", "issuer")
			wantError(t, tryOpen(t, logged, trusting(testsign.Issuer, email, theirs.TrustedRoot)), fault.Refused, "untrusted-signature")
		})
	}

	// A CI job's identity has the release's tag in it.
	const workflow = "https://ci.example/team/os/release.yml@refs/tags/"
	name := r.Push(t, "ci/node:1", testimage.OS("1"))
	ours.Sign(t, name, workflow+"v1.0", testsign.Bundle, true)
	wantSigner(t, name, trusting(testsign.Issuer, workflow+"*", ours.TrustedRoot), workflow+"v1.0 (")
	for _, other := range []string{workflow, "https://ci.example/tea./*", "ttps://ci.example/team/*"} {
		wantError(t, tryOpen(t, name, trusting(testsign.Issuer, other, ours.TrustedRoot)), fault.Refused, "untrusted-signature")
	}
	for _, wide := range []string{"", "*", "release@*", "https://ci.example/*", "https://ci.example/team/o*"} {
		wantError(t, tryOpen(t, name, trusting(testsign.Issuer, wide, ours.TrustedRoot)), fault.Usage, "trust-settings", "identity")
	}
}

func TestWrongTrustSettingsFailClosed(t *testing.T) {
	t.Parallel()
	name, key, dir := testimage.OS("1").Layout(t), testsign.NewKey(t), t.TempDir()
	testenv.Check(t, os.WriteFile(dir+"/empty", nil, 0o644))
	for says, trust := range map[string]image.Trust{
		"absent.pub":       {Keys: []string{key.Public, dir + "/absent.pub"}},
		"not a public key": {Keys: []string{dir + "/empty"}},
		"private key":      {Keys: []string{strings.TrimSuffix(key.Public, "pub") + "key"}},
		"absent.json":      {Policy: dir + "/absent.json"},
		"invalid policy":   {Policy: dir + "/empty"},
		"trusted root":     {Keyless: []image.Identity{{Issuer: "a", Identity: "b", TrustedRoot: dir + "/empty"}}},
	} {
		wantError(t, tryOpen(t, name, image.Options{Trust: trust}), fault.Usage, "trust-settings", says)
	}
	wantError(t, tryOpen(t, name, withKeys(key)), fault.Refused, "no-signature")
}
