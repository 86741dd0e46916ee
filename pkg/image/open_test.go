package image_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func TestEverySpellingGivesTheSameSystem(t *testing.T) {
	t.Parallel()
	r, dir := testimage.StartRegistry(t), t.TempDir()
	twice := testimage.File{Path: "twice", Data: "a layer that is listed twice"}
	release := testimage.OS("1.2.3").With(twice).With(twice)
	name, layout := r.Push(t, "os/node:stable", release), release.Layout(t)
	docker, zstd := release, release
	docker.Docker, zstd.Zstd = true, true
	testenv.Run(t, "skopeo", "--insecure-policy", "copy", "-q", layout, "oci-archive:"+dir+"/oci.tar:v1")
	testenv.Run(t, "skopeo", "--insecure-policy", "copy", "-q", layout, "docker-archive:"+dir+"/docker.tar:os/node:v1")
	testenv.Run(t, "gzip", "-k", dir+"/docker.tar")
	testenv.Check(t, tarball.WriteToFile(dir+"/crane.tar", r.Ref(t, "os/node:v1"), release.Build(t)))

	for _, spelling := range []string{
		name, "docker://" + name, name + "@" + release.Digest(t), r.Host + "/os/node@" + release.Digest(t),
		r.Push(t, "os/docker:stable", docker), r.Push(t, "os/zstd:stable", zstd),
		strings.TrimSuffix(r.Push(t, "os/untagged:latest", release), ":latest"),
		layout, strings.TrimSuffix(layout, ":latest"), strings.TrimSuffix(layout, "latest") + "@0",
		"oci-archive:" + dir + "/oci.tar", "oci-archive:" + dir + "/oci.tar:v1",
		"docker-archive:" + dir + "/docker.tar", "docker-archive:" + dir + "/docker.tar:os/node:v1", "docker-archive:" + dir + "/docker.tar:@0",
		"docker-archive:" + dir + "/docker.tar.gz", "docker-archive:" + dir + "/crane.tar",
	} {
		wantVersion(t, spelling, plain, "1.2.3")
		info := open(t, spelling, plain).Info()
		if again := open(t, info.Pinned, plain).Info(); again.Digest != info.Digest || again.Tag != info.Tag || again.Pinned != info.Pinned {
			t.Errorf("%s is %+v, and pinned it is %+v", spelling, info, again)
		}
		if head, err := image.Head(t.Context(), spelling, plain); err != nil || head != info.Resolved {
			t.Errorf("the head of %s is %q, %v; want %s", spelling, head, err, info.Resolved)
		}
	}
}

func TestAnArchiveMayComeThroughAPipe(t *testing.T) {
	t.Parallel()
	archive, err := os.ReadFile(strings.TrimPrefix(export(t, testimage.OS("1").Layout(t), plain), "oci-archive:"))
	testenv.Check(t, err)
	pipe := t.TempDir() + "/pipe"
	testenv.Check(t, unix.Mkfifo(pipe, 0o600))
	go func() { _ = os.WriteFile(pipe, archive, 0) }()
	wantVersion(t, "oci-archive:"+pipe, plain, "1")
}

// A Docker archive has no manifest, and nodes have on record the digest of the one that we make.
func TestADockerArchiveKeepsItsDigest(t *testing.T) {
	t.Parallel()
	const layer, released = "not looked into", "sha256:4725eaa71b295a96446bc3b2651ed0b6b614efe1eb5bd04278f6115eccd12650"
	file := t.TempDir() + "/docker.tar"
	testenv.Check(t, os.WriteFile(file, testimage.Layer{
		{Path: "manifest.json", Data: `[{"Config":"config.json","Layers":["again/layer.tar"]}]`},
		{Path: "config.json", Data: `{"rootfs":{"diff_ids":["` + digest.FromString(layer).String() + `"]}}`},
		{Path: "first/layer.tar", Data: layer},
		{Path: "again/layer.tar", Link: "../first/layer.tar"},
	}.Tar(t), 0o644))
	if got := open(t, "docker-archive:"+file, plain).Info().Digest; got != released {
		t.Errorf("its digest is %s, and was %s", got, released)
	}
}

func TestWrongNamesSayWhatToDo(t *testing.T) {
	t.Parallel()
	r, dir := testimage.StartRegistry(t), t.TempDir()
	layout := testimage.OS("1").Layout(t)
	testenv.Run(t, "skopeo", "--insecure-policy", "copy", "-q", layout, "docker-archive:"+dir+"/docker.tar")
	testenv.Run(t, "skopeo", "--insecure-policy", "copy", "-q", layout, "oci-archive:"+dir+"/oci.tar")
	testenv.Run(t, "skopeo", "--insecure-policy", "copy", "-q", layout, "oci:"+dir+"/two:one")
	testenv.Run(t, "skopeo", "--insecure-policy", "copy", "-q", testimage.OS("2").Layout(t), "oci:"+dir+"/two:other")
	whole, err := os.ReadFile(dir + "/oci.tar")
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(dir+"/cut.tar", whole[:len(whole)/4+7], 0o644))

	for _, c := range []struct {
		name         string
		kind         fault.Kind
		reason, says string
	}{
		{"", fault.Usage, "bad-name", "registry/repo:tag"},
		{r.Host + "/OS/node", fault.Usage, "bad-name", "lowercase"},
		{"containers-storage:node", fault.Usage, "bad-name", "oci-archive:FILE"},
		{"user:hunter2@" + r.Host + "/os/node", fault.Usage, "bad-name", "--authfile"},
		{"docker://user:hunter2/x@" + r.Host + "/os/node", fault.Usage, "bad-name", "--authfile"},
		{"oci:", fault.Usage, "bad-name", "needs a path"},
		{dir + "/oci.tar", fault.Usage, "bad-name", "oci-archive:" + dir},
		{dir + "/two", fault.Usage, "bad-name", "oci:" + dir},
		{"oci-archive:" + dir + "/two", fault.Usage, "bad-name", "oci:" + dir},
		{"oci-archive:" + dir + "/docker.tar", fault.Usage, "bad-name", "docker-archive:" + dir},
		{"docker-archive:" + dir + "/oci.tar", fault.Usage, "bad-name", "oci-archive:" + dir},
		{"oci:" + dir + "/two", fault.Usage, "bad-name", "one, other"},
		{"oci:" + dir + "/two:third", fault.Failed, "not-found", "one, other"},
		{"oci:" + dir, fault.Failed, "not-found", "index.json"},
		{"oci-archive:" + dir + "/absent.tar", fault.Failed, "not-found", "absent.tar"},
		{"oci-archive:" + dir + "/cut.tar", fault.Refused, "bad-archive", "copy it again"},
		{r.Host + "/os/absent:1", fault.Failed, "not-found", "check the name and the tag"},
	} {
		err := tryOpen(t, c.name, plain)
		wantError(t, err, c.kind, c.reason, c.says)
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error has the password: %v", err)
		}
	}
}

func TestAnIndexGivesThisPlatformsImage(t *testing.T) {
	t.Parallel()
	r := testimage.StartRegistry(t)
	here, foreign := testimage.OS("baseline"), testimage.OS("foreign")
	foreign.Arch = "riscv64"
	name, index := pushIndex(t, r, "os/node:1",
		entry(t, foreign, "linux/riscv64"), entry(t, testimage.OS("attestation"), "unknown/unknown"),
		entry(t, testimage.OS("demanding"), "linux/"+runtime.GOARCH+"/v9"), entry(t, here, "linux/"+runtime.GOARCH))

	if info := open(t, name, plain).Info(); info.Digest != here.Digest(t) || info.Resolved != index || !strings.HasSuffix(info.Pinned, index) {
		t.Fatalf("got %+v, want manifest %s of index %s", info, here.Digest(t), index)
	}
	if info := open(t, name, image.Options{Insecure: true, Arch: "riscv64"}).Info(); info.Digest != foreign.Digest(t) {
		t.Fatalf("for riscv64 got %+v", info)
	}
	if info := open(t, name, image.Options{Insecure: true, Variant: "v9", MaxVariant: "v3"}).Info(); info.Digest != here.Digest(t) {
		t.Fatalf("a processor that lacks the variant got %+v", info)
	}
	demanding, _ := pushIndex(t, r, "os/node:2", entry(t, here, "linux/"+runtime.GOARCH+"/v9"))
	wantError(t, tryOpen(t, demanding, image.Options{Insecure: true, MaxVariant: "v3"}), fault.Refused, "wrong-platform", "/v3", "/v9")
	wantError(t, tryOpen(t, name, image.Options{Insecure: true, Arch: "s390x"}), fault.Refused, "wrong-platform", "linux/s390x", "linux/riscv64")
}

func TestAForeignImageExtractsButDoesNotBoot(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	foreign := testimage.OS("1", testimage.File{Path: "hello", Data: "there"}).Without("usr/sbin/e2fsck")
	foreign.Arch = "riscv64"
	img, dir := open(t, foreign.Layout(t), plain), t.TempDir()
	wantError(t, img.Preflight(t.Context(), image.ExtractOptions{}), fault.Refused, "wrong-platform", "linux/riscv64")
	_, err := img.Extract(t.Context(), dir, image.ExtractOptions{})
	testenv.Check(t, err)
	wantFile(t, dir, "hello", "there")
	_, err = img.Judge(dir)
	wantError(t, err, fault.Refused, "wrong-platform", "linux/riscv64", "e2fsprogs")
}

func TestAnUnchangedTagCostsOneManifestRequest(t *testing.T) {
	t.Parallel()
	r := testimage.StartRegistry(t)
	proxy, release := r.Proxy(t), testimage.OS("1")
	r.Push(t, "os/node:stable", release)
	head, err := image.Head(t.Context(), proxy.Host+"/os/node:stable", plain)
	testenv.Check(t, err)
	if asked := proxy.Requests("/os/node/"); head != release.Digest(t) || len(asked) != 1 || !strings.HasPrefix(asked[0], "HEAD") {
		t.Fatalf("got %s for %q", head, asked)
	}
	proxy.Set(testimage.OnPath("/manifests/", testimage.Times(1, testimage.Status(405))))
	if head, err = image.Head(t.Context(), proxy.Host+"/os/node:stable", plain); err != nil || head != release.Digest(t) {
		t.Fatalf("with no HEAD got %q, %v", head, err)
	}
}

func TestWrongDocumentsAndLimits(t *testing.T) {
	t.Parallel()
	const configType, layerType = "application/vnd.oci.image.config.v1+json", "application/vnd.oci.image.layer.v1.tar"
	manifest := func(config string, layers ...string) string {
		return fmt.Sprintf(`{"schemaVersion":2,"config":%s,"layers":[%s]}`, config, strings.Join(layers, ","))
	}
	config, layer := describe(configType, "{}"), describe(layerType, "")
	oneID := `{"rootfs":{"diff_ids":["sha256:` + strings.Repeat("0", 64) + `"]}}`
	nested := []string{manifest(config)}
	for range 6 {
		nested = append(nested, `{"schemaVersion":2,"manifests":[`+describe("x", nested[len(nested)-1])+`]}`)
	}
	for what, c := range map[string]struct{ name, reason, says string }{
		"manifest size": {rawLayout(t, manifest(config)+strings.Repeat(" ", 4<<20)), "limit", "manifest size"},
		"config size":   {rawLayout(t, manifest(strings.Replace(config, `"size":2`, `"size":9000000000`, 1))), "limit", "config size"},
		"layer count":   {rawLayout(t, manifest(config, strings.Repeat("{},", 1_000_000)+"{}")), "limit", "layer count"},
		"index entries": {rawLayout(t, `{"manifests":[`+strings.Repeat("{},", 20_000)+`{}]}`), "limit", "index entries"},
		"index depth":   {rawLayout(t, nested[6], nested...), "limit", "index depth"},
		"not JSON":      {rawLayout(t, "<html>"), "bad-manifest", "malformed"},
		"schema 1":      {rawLayout(t, `{"schemaVersion":1}`), "bad-manifest", "schema 1"},
		"both kinds":    {rawLayout(t, `{"manifests":[],"layers":[]}`), "bad-manifest", "both"},
		"path digest":   {rawLayout(t, manifest(`{"digest":"sha256:../../index.json"}`)), "bad-manifest", "digest"},
		"negative size": {rawLayout(t, manifest(strings.Replace(config, `"size":2`, `"size":-1`, 1))), "bad-manifest", "-1"},
		"diff ids":      {rawLayout(t, manifest(config, layer), "{}", ""), "bad-manifest", "diff ids"},
		"no config":     {rawLayout(t, manifest(config)), "bad-archive", "incomplete"},
		"encrypted":     {rawLayout(t, manifest(describe(configType, oneID), describe(layerType+"+encrypted", "")), oneID), "encrypted-image", "decrypt"},
		"a Helm chart":  {rawLayout(t, manifest(describe("application/vnd.cncf.helm.config.v1+json", "{}"), layer), ""), "not-an-image", "helm"},
	} {
		t.Run(what, func(t *testing.T) { wantError(t, tryOpen(t, c.name, plain), fault.Refused, c.reason, c.says) })
	}
}

func TestEveryDamagedBlobOfARegistryMeansLater(t *testing.T) {
	t.Parallel()
	r, release := testimage.StartRegistry(t), testimage.OS("1", testimage.File{Path: "big", Data: testimage.Noise(1, 1<<20)})
	name := r.Push(t, "os/node:1", release) + "@" + release.Digest(t)
	blobs, err := filepath.Glob(r.Dir + "/docker/registry/v2/blobs/sha256/*/*/data")
	if err != nil || len(blobs) != 4 {
		t.Fatalf("the registry holds %q, %v", blobs, err)
	}
	for _, path := range blobs {
		good, err := os.ReadFile(path)
		testenv.Check(t, err)
		flipped := []byte(strings.Replace(string(good), `"size":`, `"Size":`, 1))
		if string(flipped) == string(good) {
			flipped[len(good)/2] ^= 1
		}
		for _, bad := range [][]byte{flipped, append(good[:len(good):len(good)], ' ')} {
			testenv.Check(t, os.WriteFile(path, bad, 0o644))
			if _, err := inspect(t, name, plain); !errors.Is(err, image.ErrLater) || errors.Is(err, image.ErrRefused) {
				t.Errorf("with %d bytes for the %d of %s: %v", len(bad), len(good), path, err)
			}
		}
		testenv.Check(t, os.WriteFile(path, good, 0o644))
	}
	wantVersion(t, name, plain, "1")
}

func TestReadFile(t *testing.T) {
	t.Parallel()
	channel := testimage.Image{}.With(testimage.File{Path: "channel.json", Data: "old"}).With(
		testimage.File{Path: "./channel.json", Data: "[]"}, testimage.File{Path: "data/link", Link: "/channel.json"})
	img := open(t, channel.Layout(t), plain)
	for _, name := range []string{"/channel.json", "data/link"} {
		if data, err := img.ReadFile(t.Context(), name, 10); err != nil || string(data) != "[]" {
			t.Fatalf("%s is %q, %v", name, data, err)
		}
	}
	_, err := img.ReadFile(t.Context(), "/channel.json", 1)
	wantError(t, err, fault.Refused, "limit")
	_, err = img.ReadFile(t.Context(), "/absent", 10)
	wantError(t, err, fault.Refused, "no-such-file", "/absent")
}
