package cli_test

import (
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
	"github.com/osupgrade/osupgrade/tests/rig"
)

func wantCheck(t *testing.T, d *rig.Disk, code int, answer string, args ...string) api.Check {
	t.Helper()
	c := rig.Decode[api.Check](t, d.Run(append([]string{"check", "--json"}, args...)...).Want(t, code))
	if got := string(c.Outcome) + "/" + c.Reason; got != answer || c.Available != (code == 100) || c.Message == "" {
		t.Fatalf("want %s, got %+v", answer, c)
	}
	return c
}

func TestCheckFollowsAnImageThroughItsLife(t *testing.T) {
	t.Parallel()
	registry := testimage.StartRegistry(t)
	proxy := registry.Proxy(t)
	base := testimage.OS("1").With(file{Path: "usr/big", Data: testimage.Noise(1, 1<<20)})
	registry.Push(t, "os:stable", base)
	d := rig.Install(t, proxy.Host+"/os:stable", api.AB, "--tls-verify=false")
	wantCheck(t, d, 0, "unchanged/up-to-date")

	next := base.With(testimage.OSRelease("2.0.1"), file{Path: "usr/new", Data: testimage.Noise(2, 100<<10)})
	next.Labels = map[string]string{"org.opencontainers.image.version": "2.0"}
	registry.Push(t, "os:stable", next)
	records, blobs := d.Read(partition.Boot, "records/state.json"), len(proxy.Requests("/blobs/"))
	c := wantCheck(t, d, 100, "available/new-image")
	if c.Version != "2.0" || c.VersionFrom != "label" || c.FromVersion != "1" || c.Digest != next.Digest(t) || c.Size < 1<<20 {
		t.Errorf("it says %+v", c)
	}
	if asked := proxy.Requests("/blobs/")[blobs:]; len(asked) != 1 {
		t.Errorf("only the config is needed, and it asked for %q", asked)
	}
	if d.Read(partition.Boot, "records/state.json") != records {
		t.Error("it wrote to the records")
	}
	d.Run("check").Want(t, 100, "2.0 is available", "by its label", "KiB of 1.1 MiB")

	if fetched := d.Expect(0, "armed/armed", "upgrade").Bytes.Fetched; fetched != c.Fetch {
		t.Errorf("it foretold %d bytes, and the upgrade fetched %d", c.Fetch, fetched)
	}
	if c := wantCheck(t, d, 100, "available/pending"); c.Fetch != 0 || c.Deployment != 2 || c.Version != "2.0.1" {
		t.Errorf("once armed, it says %+v", c)
	}
	d.SetEnv("tries=0")
	if c := wantCheck(t, d, 5, "refused/failed-before"); c.Version != "2.0.1" || !strings.Contains(c.Message, "no-boot") {
		t.Errorf("after the fallback, it says %+v", c)
	}
	wantCheck(t, d, 1, "error/not-found", proxy.Host+"/os:missing")
}

func TestCheckSaysWhatUpgradeWould(t *testing.T) {
	t.Parallel()
	v1, iso := release(t, "1"), testimage.ISOCarrier(1<<20).Layout(t)
	d := rig.Install(t, v1, api.Snapshots)
	if c := wantCheck(t, d, 100, "available/new-image", iso); c.VersionFrom != "tag" {
		t.Errorf("it says %+v", c)
	}
	d.Want(3, "upgrade", iso)
	wantCheck(t, d, 3, "refused/iso-image", iso)
	foreign := testimage.OS("2")
	foreign.Arch = "s390x"
	wantCheck(t, d, 3, "refused/wrong-platform", foreign.Layout(t))

	d.Write(partition.Data, "deployments/1/etc/osupgrade/config.d/50-args.yaml", "kernelArgs: [quiet]\n")
	if c := wantCheck(t, d, 100, "available/new-settings"); c.Fetch != 0 {
		t.Errorf("it says %+v", c)
	}
}

func TestCheckNamesTheSigner(t *testing.T) {
	t.Parallel()
	registry, key := testimage.StartRegistry(t), testsign.NewKey(t)
	signed, unsigned := registry.Push(t, "os:2", testimage.OS("2")), registry.Push(t, "os:3", testimage.OS("3"))
	key.Sign(t, signed, testsign.Bundle)
	d := rig.Install(t, release(t, "1"), api.AB)
	public, err := os.ReadFile(key.Public)
	testenv.Check(t, err)
	d.Write(partition.Data, "deployments/1/etc/cosign.pub", string(public))
	d.Write(partition.Data, "deployments/1/etc/osupgrade/config.d/50-mine.yaml", "image: "+signed+"\ntlsVerify: false\ntrust: {keys: [/etc/cosign.pub]}\n")
	if c := wantCheck(t, d, 100, "available/new-image", signed); !c.Signed || len(c.Signers) != 1 {
		t.Errorf("it says %+v", c)
	}
	wantCheck(t, d, 3, "refused/no-signature", unsigned)
}
