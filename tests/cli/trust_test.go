package cli_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func TestInstallCarriesItsKeysAndTheNodeFailsClosed(t *testing.T) {
	t.Parallel()
	registry, old, next := testimage.StartRegistry(t), testsign.NewKey(t), testsign.NewKey(t)
	v1, v2 := registry.Push(t, "os:1", testimage.OS("1")), registry.Push(t, "os:2", testimage.OS("2"))
	old.Sign(t, v1, testsign.Legacy)
	rig.Run(t, "inspect", v1, "--tls-verify=false", "--key", old.Public).Want(t, 0, "key sha256:")
	d := rig.Install(t, v1, api.AB, "--tls-verify=false", "--key", old.Public, "--key", next.Public)
	testenv.Check(t, os.Remove(old.Public))

	before, err := os.Stat(d.Path)
	testenv.Check(t, err)
	d.Expect(3, "refused/no-signature", "upgrade", v2, "--dry-run")
	if after, _ := os.Stat(d.Path); !after.ModTime().Equal(before.ModTime()) {
		t.Error("the disk was written to")
	}
	d.Expect(3, "refused/no-signature", "upgrade", v2)
	testsign.NewKey(t).Sign(t, v2, testsign.Bundle)
	d.Expect(3, "refused/untrusted-signature", "upgrade", v2)
	d.WantState("*1:good")

	next.Sign(t, v2, testsign.Bundle)
	d.Expect(0, "armed/armed", "upgrade", v2)
	first, second := d.Status().Find(1).Signers, d.Status().Find(2).Signers
	if len(first) != 1 || len(second) != 1 || first[0] == second[0] {
		t.Fatalf("the signers are %q and %q", first, second)
	}
	d.Run("status").Want(t, 0, first[0], second[0])
}

func TestOneUpgradeFromAStick(t *testing.T) {
	t.Parallel()
	key, stick := testsign.NewKey(t), t.TempDir()
	signed, unsigned := filepath.Join(stick, "2.tar"), filepath.Join(stick, "3.tar")
	var v1 string
	d := rig.NewDisk(t)
	// The registry ends with this subtest.
	if !t.Run("with a network", func(t *testing.T) {
		registry := testimage.StartRegistry(t)
		v1 = registry.Push(t, "os:1", testimage.OS("1"))
		v2, v3 := registry.Push(t, "os:2", testimage.OS("2")), registry.Push(t, "os:3", testimage.OS("3"))
		key.Sign(t, v1, testsign.Bundle)
		key.Sign(t, v2, testsign.Bundle)
		rig.Run(t, "install", v1, "--disk", d.Path, "--size", "2G", "--tls-verify=false", "--key", key.Public).Want(t, 0)
		rig.Run(t, "export", v2, signed, "--tls-verify=false").Want(t, 0)
		rig.Run(t, "export", v3, unsigned, "--tls-verify=false").Want(t, 0)
	}) || v1 == "" {
		return
	}
	d.Expect(3, "refused/no-signature", "upgrade", "oci-archive:"+unsigned)
	d.Advance("oci-archive:" + signed)
	if s := d.Status(); s.Tracking.Image != v1 || len(s.Find(2).Signers) != 1 {
		t.Errorf("the node has %+v", s)
	}
}

func TestASecretReachesNoOutputAndNoRecord(t *testing.T) {
	t.Parallel()
	const password = "correct-horse"
	registry := testimage.StartRegistry(t)
	proxy := registry.Proxy(t)
	proxy.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if _, given, _ := r.BasicAuth(); given == password {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	login := base64.StdEncoding.EncodeToString([]byte("node:" + password))
	secret := tree(t, ".dockerconfigjson", fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, proxy.Host, login))
	registry.Push(t, "os:1", testimage.OS("1"))
	registry.Push(t, "os:2", testimage.OS("2"))
	registry.Push(t, "os:3", testimage.ISOCarrier(1<<20))

	d := rig.Install(t, proxy.Host+"/os:1", api.AB, "--tls-verify=false", "--authfile", secret)
	d.Expect(1, "error/unauthorized", "upgrade", proxy.Host+"/os:2")
	seen := fmt.Sprint(
		d.Run("upgrade", proxy.Host+"/os:3", "--verbose", "--authfile", secret).Want(t, 3),
		d.Run("upgrade", proxy.Host+"/os:2", "--verbose", "--authfile", secret).Want(t, 0),
		d.Run("status", "--json"), d.Run("history", "--json"))
	for _, name := range []partition.Name{partition.Boot, partition.Data} {
		d.Mount(name, func(dir string) { seen += testenv.Run(t, "find", dir, "-type", "f", "-exec", "cat", "{}", "+") })
	}
	if strings.Contains(seen, password) || strings.Contains(seen, login) {
		t.Error("the password got out")
	}
}

func TestARegistryThatIsAwayIsNotTheImagesFault(t *testing.T) {
	t.Parallel()
	registry := testimage.StartRegistry(t)
	proxy := registry.Proxy(t)
	registry.Push(t, "os:1", testimage.OS("1"))
	d := rig.Install(t, proxy.Host+"/os:1", api.AB, "--tls-verify=false")
	registry.Push(t, "os:2", testimage.OS("2"))
	proxy.Set(testimage.OnPath("/blobs/", testimage.Status(http.StatusTooManyRequests, "Retry-After", "3600")))
	d.Expect(4, "waiting/rate-limited", "upgrade", proxy.Host+"/os:2")
	d.WantState("*1:good")
	proxy.Set(testimage.Times(2, testimage.Status(http.StatusServiceUnavailable)))
	d.Expect(0, "armed/armed", "upgrade", proxy.Host+"/os:2")
}

const (
	sharedWorkflow = "https://ci.example/shared/workflows/sign.yml@refs/tags/v1"
	ourRepository  = "https://ci.example/team/os"
)

func TestASourceRepositoryHoldsAfterInstallRescueAndFallback(t *testing.T) {
	t.Parallel()
	registry, sigstore, key := testimage.StartRegistry(t), testsign.StartSigstore(t), testsign.NewKey(t)
	anyCaller := fmt.Sprintf("issuer: %q, identity: %q, trustedRoot: %q", testsign.Issuer, sharedWorkflow, sigstore.TrustedRoot)
	// The image's own settings are wider than the node's.
	defaults := file{Path: "etc/osupgrade/config.yaml", Data: "trust: {keyless: [{" + anyCaller + "}]}"}
	push := func(version string) string {
		return registry.Push(t, "os:"+version, testimage.OS(version, shipped, defaults))
	}
	v1, ours, foreign, keyed := push("1"), push("2"), push("3"), push("4")
	sigstore.SignFor(t, v1, sharedWorkflow, ourRepository, testsign.Bundle)
	sigstore.SignFor(t, ours, sharedWorkflow, ourRepository, testsign.Bundle)
	sigstore.SignFor(t, foreign, sharedWorkflow, "https://ci.example/stranger/os", testsign.Bundle)
	key.Sign(t, keyed, testsign.Bundle)
	settings := tree(t, "config.yaml", fmt.Sprintf("trust: {keys: %q, keyless: [{%s, sourceRepository: %q}]}", key.Public, anyCaller, ourRepository))
	today := rig.Install(t, v1, api.AB, "--tls-verify=false", "--config", settings+"/config.yaml")
	today.Run("status").Want(t, 0, "for "+ourRepository)
	released := today.WithBinary(testenv.FirstRelease.Binary(t))
	loseData := func() {
		today.Overwrite(partition.Data, testimage.Noise(1, 1<<20))
		today.Want(0, "repair", "--format-data", "--yes")
	}

	loseData()
	today.Expect(3, "refused/untrusted-signature", "upgrade", foreign)
	today.Want(0, "upgrade", ours, "--dry-run")
	// The released program reads the settings, and takes nothing from a signer that it cannot check.
	released.Want(0, "upgrade", keyed, "--dry-run")
	released.Expect(3, "refused/untrusted-signature", "upgrade", foreign)
	released.Run("upgrade", ours).Want(t, 3, "for "+ourRepository)
	released.Expect(2, "error/bad-config", "upgrade", foreign, "--config", settings+"/config.yaml")

	today.Write(partition.Boot, "records/rescue.json", "{")
	today.Write(partition.Boot, "records/rescue.json.spare", "{")
	loseData()
	today.Expect(3, "refused/trust-lost", "upgrade", foreign, "--tls-verify=false")
	released.Expect(3, "refused/untrusted-signature", "upgrade", foreign, "--tls-verify=false")
	released.WantState("*1:good")
}
