package cli_test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

const dropIns = "deployments/1/etc/osupgrade/config.d/"

func TestAnExceptionToTLSHoldsForOneRegistry(t *testing.T) {
	t.Parallel()
	registry := testimage.StartRegistry(t)
	v1, v2 := registry.Push(t, "os:1", testimage.OS("1")), registry.Push(t, "os:2", testimage.OS("2"))
	// Nobody vouches for this one's certificate.
	stranger := registry.ProxyTLS(t, &tls.Config{})
	foreign := stranger.Host + "/os:2"
	channel := registry.Push(t, "channel:latest", testimage.OS("1", file{Path: "channel.json",
		Data: fmt.Sprintf(`[{"spec": {"version": "2", "metadata": {"upgradeImage": %q}}}]`, foreign)}))
	wantRefused := func(d *rig.Disk, args ...string) {
		t.Helper()
		if d.Expect(1, "error/tls", args...); len(stranger.Requests("")) > 0 {
			t.Fatalf("the other registry was asked for %q", stranger.Requests(""))
		}
	}
	wantScoped := func(d *rig.Disk) {
		t.Helper()
		d.Want(100, "check", v2)
		wantRefused(d, "upgrade", foreign)
		d.Write(partition.Data, dropIns+"50-mine.yaml", "image: "+foreign)
		wantRefused(d, "upgrade")
		d.Write(partition.Data, dropIns+"50-mine.yaml", "channel: {image: '"+channel+"'}")
		wantRefused(d, "upgrade")
		wantRefused(d, "upgrade", "--tls-verify=false")
		d.Remove(partition.Data, dropIns+"50-mine.yaml")
	}

	t.Log("a node that an older release installed")
	_, existing := installReleased(t, testenv.FirstRelease, v1, api.AB, "--tls-verify=false")
	wantScoped(existing)

	t.Log("a new node, which also keeps it from the image that it tracks")
	d := rig.Install(t, v1, api.AB, "--tls-verify=false", "--track", foreign)
	wantScoped(d)
	wantRefused(d, "upgrade")
	d.Want(100, "check", foreign, "--tls-verify=false")
	d.WithBinary(testenv.FirstRelease.Binary(t)).Expect(0, "armed/armed", "upgrade", v2)
}

func TestADisksOwnUsrHasItsPolicyAndItsKeys(t *testing.T) {
	t.Parallel()
	registry, key := testimage.StartRegistry(t), testsign.NewKey(t)
	const keyFile = "/usr/share/test-os/release.pub"
	d := rig.Install(t, registry.Push(t, "os:1", testimage.OS("1",
		file{Path: keyFile[1:], Data: read(t, key.Public)},
		file{Path: "usr/share/containers/policy.json", Data: `{"default": [{"type": "sigstoreSigned", "keyPath": "` + keyFile + `", "signedIdentity": {"type": "matchRepository"}}]}`},
	)), api.AB, "--tls-verify=false")
	v2 := registry.Push(t, "os:2", testimage.OS("2"))
	d.Expect(3, "refused/no-signature", "check", v2)
	d.Expect(3, "refused/no-signature", "upgrade", v2)
	testsign.NewKey(t).Sign(t, v2, testsign.Legacy)
	d.Run("upgrade", v2).Want(t, 3, "/usr/share/containers/policy.json", "has only a signature by another key")
	key.Sign(t, v2, testsign.Legacy)
	if c := wantCheck(t, d, 100, "available/new-image", v2); !c.Signed {
		t.Errorf("it says %+v", c)
	}

	t.Log("one in /etc comes first, and the node's keys are found in its /usr too")
	d.Write(partition.Data, "deployments/1/etc/containers/policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	if c := wantCheck(t, d, 100, "available/new-image", v2); c.Signed {
		t.Errorf("it says %+v", c)
	}
	d.Write(partition.Data, dropIns+"50-mine.yaml", "trust: {keys: ["+keyFile+"]}")
	if c := wantCheck(t, d, 100, "available/new-image", v2); !c.Signed {
		t.Errorf("it says %+v", c)
	}
}

func TestASignatureByTheWrongKeyIsInTheHistory(t *testing.T) {
	t.Parallel()
	registry, key, image := testimage.StartRegistry(t), testsign.NewKey(t), testimage.OS("2")
	v1, v2 := registry.Push(t, "os:1", testimage.OS("1")), registry.Push(t, "os:2", image)
	key.Sign(t, v1, testsign.Bundle)
	testsign.NewKey(t).Sign(t, v2, testsign.Bundle)
	d := rig.Install(t, v1, api.AB, "--tls-verify=false", "--key", key.Public)
	for range 2 {
		d.Expect(3, "refused/untrusted-signature", "upgrade", v2)
	}
	events := rig.Decode[struct{ Events []api.Event }](t, d.Run("history", "--json")).Events
	if e := events[len(events)-1]; len(events) != 2 || e.Reason != "untrusted-signature" || e.Image != v2 || e.Digest != image.Digest(t) ||
		!strings.HasPrefix(e.Message, v2+" has no signature that this machine trusts") || !strings.Contains(e.Message, "key-1.pub") {
		t.Fatalf("the history is %+v", events)
	}
	d.Run("history").Want(t, 0, "has only a signature by another key")
	key.Sign(t, v2, testsign.Bundle)
	d.Want(100, "check", v2)
}
