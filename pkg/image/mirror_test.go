package image_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
)

func TestTheRegistryIsAskedForASignatureThatTheMirrorLacks(t *testing.T) {
	s, r, mirror := testimage.UseSettings(t), testimage.StartRegistry(t), testimage.StartRegistry(t)
	ours, theirs, upstream := testsign.NewKey(t), testsign.NewKey(t), r.Proxy(t)
	o := withKeys(ours)
	o.Patience = hasty.Patience / 2
	for what, format := range testsign.Formats {
		upstream.Set(nil)
		useMirrors(t, s, upstream.Host, mirror.Host)
		repo := "os/" + what
		name, signAs := upstream.Host+"/"+repo+":1", "--sign-container-identity="+upstream.Host+"/"+repo
		original, copied := r.Push(t, repo+":1", testimage.OS("1")), mirror.Push(t, repo+":1", testimage.OS("1"))
		wantError(t, tryOpen(t, name, o), fault.Refused, "no-signature", mirror.Host, upstream.Host)
		ours.Sign(t, original, format, signAs)
		us := wantSigner(t, name, o, "key")

		// The mirror's signature is someone else's, and a copy gets both.
		theirs.Sign(t, copied, format, signAs)
		wantSigner(t, name, o, us)
		if signers := open(t, export(t, name, plain), withKeys(ours, theirs)).Info().Signers; len(signers) != 2 {
			t.Errorf("the copy is signed by %q", signers)
		}
		wantVersion(t, name, o, "1")
		wantRequests(t, upstream, repo+"/blobs/"+layerDigest(t, testimage.OS("1"), 0), 0)

		// An outage is no verdict, and is waited for once. A refusal will stay.
		upstream.Set(testimage.OnPath(repo, testimage.Status(503)))
		before := len(upstream.Requests(repo))
		wantError(t, tryOpen(t, name, o), fault.Later, "signature-unavailable", "503", "another key", "blocked")
		wantRequests(t, upstream, repo, before+5)
		upstream.Set(testimage.Status(403))
		wantError(t, tryOpen(t, name, o), fault.Refused, "untrusted-signature", "403")
		wantSigner(t, export(t, name, hasty), withKeys(theirs), "key")

		// The registry hears nothing if the mirror will do, or if it is blocked.
		before = len(upstream.Requests("/"))
		wantSigner(t, name, withKeys(theirs), "key")
		s.Containers(t, "registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\nblocked = true\n[[registry.mirror]]\nlocation = %q\ninsecure = true", upstream.Host, mirror.Host))
		wantError(t, tryOpen(t, name, o), fault.Refused, "untrusted-signature")
		wantRequests(t, upstream, "/", before)
	}
}

func TestAPolicyTakesEachSignatureFromWhereItIs(t *testing.T) {
	s, r, mirror := testimage.UseSettings(t), testimage.StartRegistry(t), testimage.StartRegistry(t)
	gpg, stranger, key := testsign.NewGPG(t, "ed25519"), testsign.NewGPG(t, "ed25519"), testsign.NewKey(t)
	name, layout, store, mirrorStore := r.Host+"/os/node:1", testimage.OS("1").Layout(t), t.TempDir(), t.TempDir()
	gpg.Copy(t, layout, name, store)
	key.Sign(t, name, testsign.Legacy)
	stranger.Copy(t, layout, mirror.Host+"/os/node:1", mirrorStore)
	useMirrors(t, s, r.Host, mirror.Host)
	// The first is the scope of a tag, which must serve the pinned name too.
	s.Containers(t, "registries.d/test.yaml", fmt.Sprintf("docker: {%q: {lookaside: 'file://%s'}, %q: {lookaside: 'file://%s'}}", name, store, mirror.Host, mirrorStore))
	for rule, signer := range map[string]string{signedBy(gpg.Public): "GPG key " + gpg.Fingerprint, sigstoreSigned(key.Public): "key sha256:"} {
		s.Containers(t, "policy.json", policyFor(r.Host, rule, reject))
		wantSigner(t, name, plain, signer)
		wantSigner(t, open(t, name, plain).Info().Pinned, plain, signer)
		wantSigner(t, export(t, name, plain), plain, signer)
	}
	testenv.Check(t, os.RemoveAll(store))
	s.Containers(t, "policy.json", policyFor(r.Host, signedBy(gpg.Public), reject))
	wantError(t, tryOpen(t, name, plain), fault.Refused, "untrusted-signature")
}
