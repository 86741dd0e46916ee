package image_test

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func TestACorruptedLayerMeansLaterAndIsNotKept(t *testing.T) {
	t.Parallel()
	r, content := testimage.StartRegistry(t), testimage.Noise(1, 1<<20)
	for what, c := range map[string]struct {
		zstd bool
		at   int
	}{
		"the magic number":                    {false, 0},
		"the head that preflight keeps":       {false, 100_000},
		"a zstd window, which passes a limit": {true, 5},
	} {
		t.Run(what, func(t *testing.T) {
			release := testimage.OS("1").With(testimage.File{Path: "large", Data: content})
			release.Zstd = c.zstd
			r.Push(t, "os/node:1", release)
			proxy, o := r.Proxy(t), image.ExtractOptions{Spool: roomySpool(t)}
			proxy.Set(testimage.OnPath(layerDigest(t, release, 2), testimage.Times(1, testimage.Corrupt(c.at))))
			img := open(t, proxy.Host+"/os/node:1", plain)
			_, _, err := extract(t, img, o)
			wantError(t, err, fault.Later, "damaged-download")
			if kept, _ := os.ReadDir(o.Spool); len(kept) > 0 {
				t.Errorf("the spool keeps %v", kept)
			}
			dir, _, err := extract(t, img, o)
			testenv.Check(t, err)
			wantFile(t, dir, "large", content)
		})
	}
}

func TestACorruptedDocumentMeansLater(t *testing.T) {
	t.Parallel()
	r, key := testimage.StartRegistry(t), testsign.NewKey(t)
	name, proxy := r.Push(t, "os/node:1", testimage.OS("1")), r.Proxy(t)
	key.Sign(t, name, testsign.Bundle)
	config := open(t, name, plain).Info().ConfigDigest
	for path, reason := range map[string]string{
		"/manifests/1":       "damaged-download",
		config:               "damaged-download",
		"/manifests/sha256-": "signature-unavailable",
		"/manifests/sha256:": "signature-unavailable",
		"/blobs/":            "signature-unavailable",
	} {
		proxy.Set(testimage.OnPath(path, testimage.Corrupt(0)))
		wantError(t, tryOpen(t, proxy.Host+"/os/node:1", withKeys(key)), fault.Later, reason, "arrived damaged")
	}
}

func TestAWrongDiffIDOrADamagedFileIsRefused(t *testing.T) {
	t.Parallel()
	layer := string(testimage.Layer{{Path: "file", Data: "content"}}.Tar(t))
	layout := func(diffID digest.Digest) string {
		config := `{"rootfs":{"diff_ids":["` + diffID.String() + `"]}}`
		return rawLayout(t, `{"schemaVersion":2,"config":`+describe("application/vnd.oci.image.config.v1+json", config)+
			`,"layers":[`+describe("application/vnd.oci.image.layer.v1.tar+gzip", layer)+`]}`, config, layer)
	}
	name := testimage.StartRegistry(t).Host + "/os/node:1"
	testenv.Run(t, "skopeo", "--insecure-policy", "copy", "-q", "--dest-tls-verify=false", layout(digest.FromString("other")), "docker://"+name)
	_, err := inspect(t, name, plain)
	wantError(t, err, fault.Refused, "bad-digest", "diff id")

	damaged := layout(digest.FromString(layer))
	blob := strings.TrimPrefix(damaged, "oci:") + "/blobs/sha256/" + digest.FromString(layer).Encoded()
	testenv.Check(t, os.WriteFile(blob, []byte(strings.Replace(layer, "content", "damaged", 1)), 0o644))
	_, err = inspect(t, damaged, plain)
	wantError(t, err, fault.Refused, "bad-digest", "its digest is")
}

func TestExportWritesThroughLinksAndPipes(t *testing.T) {
	t.Parallel()
	img, dir := open(t, testimage.OS("1").Layout(t), plain), t.TempDir()
	testenv.Check(t, img.Export(t.Context(), dir+"/plain", image.ExtractOptions{}))
	want, err := os.ReadFile(dir + "/plain")
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(dir+"/old", []byte("old"), 0o644))
	testenv.Check(t, unix.Mkfifo(dir+"/pipe", 0o600))
	piped := make(chan []byte, 1)
	go func() {
		data, _ := os.ReadFile(dir + "/pipe")
		piped <- data
	}()
	before, err := os.Open(dir + "/old")
	testenv.Check(t, err)
	defer before.Close()
	for _, target := range []string{"old", "new", "pipe"} {
		link := dir + "/link-to-" + target
		testenv.Check(t, os.Symlink(target, link))
		testenv.Check(t, img.Export(t.Context(), link, image.ExtractOptions{}))
		_, err := os.Readlink(link)
		testenv.Check(t, err)
	}
	wantFile(t, dir, "old", string(want))
	wantFile(t, dir, "new", string(want))
	if got := <-piped; string(got) != string(want) {
		t.Errorf("the pipe gave %d bytes of %d", len(got), len(want))
	}
	if data, _ := io.ReadAll(before); string(data) != "old" {
		t.Error("the old file was overwritten in place")
	}
}

func TestAnUnreadableSettingStopsThePull(t *testing.T) {
	name, proxy := newLink(t, 1<<10).through(t, nil)
	for path, reason := range map[string]string{
		".config/containers/policy.json":                       "trust-settings",
		".config/containers/certs.d/" + proxy.Host:             "registry-settings",
		".config/containers/certs.d/" + proxy.Host + "/ca.crt": "registry-settings",
		".config/containers/registries.conf.d/blocked.conf":    "registry-settings",
		".config/containers/auth.json":                         "credentials",
		".docker/config.json":                                  "credentials",
		"node/etc/containers":                                  "trust-settings",
		".config/containers/registries.d/store.yaml":           "signature-unavailable",
	} {
		t.Run(path, func(t *testing.T) {
			s, o := testimage.UseSettings(t), plain
			t.Setenv("CONTAINERS_REGISTRIES_CONF", "")
			proxy.Set(nil)
			switch {
			case reason == "credentials":
				proxy.Set(basicAuth)
			case reason == "signature-unavailable":
				s.Containers(t, "policy.json", policyFor("", signedBy(s.Write(t, "keyring", "key")), reject))
			case strings.HasPrefix(path, "node/"):
				o.Trust.Etc = s.Home + "/node/etc"
			}
			link := s.Write(t, path, "")
			testenv.Check(t, os.Remove(link))
			testenv.Check(t, os.Symlink("unmounted", link))
			wantError(t, tryOpen(t, name, o), fault.Usage, reason, link)
		})
	}
}

func TestAnUnreadableEntryOfALayoutIsNotAMissingSignature(t *testing.T) {
	t.Parallel()
	name := testimage.OS("1").Layout(t)
	dir, entry := strings.TrimSuffix(strings.TrimPrefix(name, "oci:"), ":latest"), digest.FromString("signature")
	var index struct {
		Manifests []json.RawMessage `json:"manifests"`
	}
	raw, err := os.ReadFile(dir + "/index.json")
	testenv.Check(t, err)
	testenv.Check(t, json.Unmarshal(raw, &index))
	index.Manifests = append(index.Manifests, json.RawMessage(describe("application/vnd.oci.image.manifest.v1+json", "signature")))
	raw, err = json.Marshal(index)
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(dir+"/index.json", raw, 0o644))
	testenv.Check(t, os.Symlink(entry.Encoded(), filepath.Join(dir, "blobs/sha256", entry.Encoded())))
	wantError(t, tryOpen(t, name, withKeys(testsign.NewKey(t))), fault.Failed, "signature-unavailable", "symbolic links")
}
