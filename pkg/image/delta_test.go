package image_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// programIn is a megabyte of which each release changes a little.
func programIn(release int) string {
	data := testimage.Noise(7, 1<<20)
	return data[:1000*release] + testimage.Noise(uint64(release), 200<<10) + data[1000*release:]
}

func rebuiltRelease(release int) testimage.Image {
	return testimage.OS(fmt.Sprint(release), testimage.File{Path: fmt.Sprintf("usr/lib/app-1.%d/program", release), Data: programIn(release)})
}

// holder has the tree of release 1, and a registry with releases 1 and 2.
type holder struct {
	*testing.T
	registry *testimage.Registry
	old, now string
	config   []byte
	options  image.ExtractOptions
}

func newHolder(t *testing.T, registry *testimage.Registry) *holder {
	h := &holder{T: t, registry: registry}
	h.hold(rebuiltRelease(1), rebuiltRelease(2))
	return h
}

// hold pushes both releases, and extracts the first.
func (h *holder) hold(first, second testimage.Image) {
	h.old, h.now = h.registry.Push(h, "os:1", first), h.registry.Push(h, "os:2", second)
	old, index := open(h.T, h.old, plain), h.TempDir()
	root, _, err := extract(h.T, old, image.ExtractOptions{Index: index})
	testenv.Check(h, err)
	h.config, h.options = old.Config(), image.ExtractOptions{Local: []image.Local{{Root: root, Index: index}}}
}

func (h *holder) publish() image.Delta {
	d, err := open(h.T, h.now, plain).PublishDelta(h.Context(), open(h.T, h.old, plain), image.ExtractOptions{})
	testenv.Check(h, err)
	return d
}

func (h *holder) find(name string, o image.Options) *image.Image {
	img := open(h.T, name, o)
	img.FindDeltas(h.Context(), h.config)
	return img
}

// upgrade returns the bytes that were fetched.
func (h *holder) upgrade(img *image.Image) int64 {
	h.Helper()
	dir, stats, err := extract(h.T, img, h.options)
	testenv.Check(h, err)
	wantFile(h.T, dir, "usr/lib/app-1.2/program", programIn(2))
	if _, err := os.Lstat(dir + "/planted"); !errors.Is(err, fs.ErrNotExist) {
		h.Errorf("a delta left a file: %v", err)
	}
	return stats.Fetched
}

func TestADeltaIsFoundInAnyRegistry(t *testing.T) {
	t.Parallel()
	for _, registry := range []*testimage.Registry{testimage.StartRegistry(t), testimage.StartReferrersRegistry(t)} {
		h, key := newHolder(t, registry), testsign.NewKey(t)
		key.Sign(t, h.now, testsign.Bundle)
		d := h.publish()
		if again := h.publish(); again != d || d.Size > 210<<10 || d.Without < 1<<20 {
			t.Errorf("published %+v, and then %+v", d, again)
		}
		// A delta from another release, and the signature, are listed beside it.
		_, err := open(t, h.now, plain).PublishDelta(t.Context(), open(t, rebuiltRelease(3).Layout(t), plain), image.ExtractOptions{})
		testenv.Check(t, err)
		img := h.find(h.now, image.Options{Insecure: true, Trust: image.Trust{Keys: []string{key.Public}}})
		foreseen, unprivileged := img.BytesToFetch(h.options), img.BytesToFetchAfter(h.config)
		if fetched := h.upgrade(img); fetched != d.Size || foreseen != d.Size || unprivileged != d.Size || !img.HasDelta() {
			t.Errorf("fetched %d and foresaw %d and %d, for %+v", fetched, foreseen, unprivileged, d)
		}
		// Without the older image's files it is not even begun.
		h.options.Local = nil
		if fetched := h.upgrade(h.find(h.now, plain)); fetched != img.Info().Size {
			t.Errorf("fetched %d of %d", fetched, img.Info().Size)
		}
	}
}

// attach publishes any bytes as the delta for the last layer, in a manifest as oci-delta writes it.
func (h *holder) attach(name string, patch []byte) {
	img, repo := open(h.T, name, plain), h.registry.Ref(h, "os").Context()
	var m struct{ Layers []struct{ Digest string } }
	testenv.Check(h, json.Unmarshal(img.Manifest(), &m))
	for _, blob := range [][]byte{patch, []byte("{}")} {
		testenv.Check(h, remote.WriteLayer(repo, static.NewLayer(blob, "application/octet-stream")))
	}
	layer := strings.TrimSuffix(describe("application/vnd.tar-diff", string(patch)), "}") +
		`,"annotations":{"io.github.containers.delta.content":"image-layer","io.github.containers.delta.to":"` + m.Layers[len(m.Layers)-1].Digest + `"}}`
	manifest := fmt.Sprintf(`{"schemaVersion":2,"artifactType":"application/vnd.io.github.containers.oci-delta.v1","config":%s,"layers":[%s],"subject":%s,`+
		`"annotations":{"io.github.containers.delta.source-config":%q}}`,
		describe("application/vnd.oci.empty.v1+json", "{}"), layer, describe(string(types.OCIManifestSchema1), string(img.Manifest())), digest.FromBytes(h.config))
	testenv.Check(h, remote.Put(repo.Digest(digest.FromString(manifest).String()), ociManifest(manifest)))
}

type ociManifest string

func (m ociManifest) RawManifest() ([]byte, error)      { return []byte(m), nil }
func (ociManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }

func operation(code byte, data string) string {
	return string(binary.AppendUvarint([]byte{code}, uint64(len(data)))) + data
}

func tarDiff(t *testing.T, operations ...string) []byte {
	z, err := zstd.NewWriter(nil)
	testenv.Check(t, err)
	return z.EncodeAll([]byte(strings.Join(operations, "")), []byte("tardf1\n\x00"))
}

func TestAWrongDeltaCostsTheLayerAndNoMore(t *testing.T) {
	t.Parallel()
	tarOf := func(files ...testimage.File) string { return operation(0, string(testimage.Layer(files).Tar(t))) }
	// A patch that could read this file would give the right tar.
	whole := string(rebuiltRelease(2).Layers[1].Tar(t))
	outside := filepath.Join(t.TempDir(), "outside")
	testenv.Check(t, os.WriteFile(outside, []byte(whole), 0o644))
	copyAll := string(binary.AppendUvarint([]byte{2}, uint64(len(whole))))
	var heads []testimage.File
	for n := range 300 {
		heads = append(heads, testimage.File{Path: fmt.Sprintf("boot/initrd-%d/os-release", n), Data: string(make([]byte, 64<<10))})
	}
	for what, patch := range map[string][]byte{
		"noise":                       []byte(testimage.Noise(1, 5000)),
		"another tar":                 tarDiff(t, tarOf(testimage.File{Path: "planted", Data: "x"})),
		"no tar":                      tarDiff(t, operation(0, testimage.Noise(1, 5000))),
		"a tar past a limit":          tarDiff(t, tarOf(testimage.File{Path: "planted", Hole: 200 << 30})),
		"a tar that uses up the scan": tarDiff(t, tarOf(heads...)),
		"an endless tar":              tarDiff(t, operation(1, "usr/lib/app-1.1/program"), strings.Repeat("\x04\x00\x02\x80\x80\x40", 100_000)),
		"a path that climbs":          tarDiff(t, operation(1, strings.Repeat("../", 20)+outside), copyAll),
		"an absolute path":            tarDiff(t, operation(1, outside), copyAll),
		"a file that the node added":  tarDiff(t, operation(1, "usr/added"), copyAll),
	} {
		t.Run(what, func(t *testing.T) {
			h := newHolder(t, testimage.StartReferrersRegistry(t))
			testenv.Check(t, os.Link(outside, h.options.Local[0].Root+"/usr/added"))
			h.attach(h.now, patch)
			scanned, written := h.find(h.now, plain), h.find(h.now, plain)
			found := scanned.HasDelta()
			if system, err := scanned.Inspect(t.Context(), h.options); err != nil || system.Version != "2" {
				t.Errorf("got %+v, %v", system, err)
			}
			if fetched := h.upgrade(written); !found || written.HasDelta() || fetched < 1<<20 || fetched > written.Info().Size+int64(len(patch)) {
				t.Errorf("fetched %d, with the delta found %v and kept %v", fetched, found, written.HasDelta())
			}
		})
	}
}

func TestOnlyARightDeltaCanFillTheDisk(t *testing.T) {
	t.Parallel()
	h := newHolder(t, testimage.StartReferrersRegistry(t))
	squashed := rebuiltRelease(2)
	squashed.Layers = []testimage.Layer{slices.Concat(squashed.Layers...)}
	h.now = h.registry.Push(t, "os:squashed", squashed)
	h.attach(h.now, tarDiff(t, operation(0, string(testimage.Layer{{Path: "planted", Data: string(make([]byte, 20<<20))}}.Tar(t)))))
	dir := spoolOf(t, "8m")
	_, err := h.find(h.now, plain).Extract(t.Context(), dir, h.options)
	testenv.Check(t, err)
	wantFile(t, dir, "usr/lib/app-1.2/program", programIn(2))

	h.publish()
	stats, err := h.find(h.now, plain).Extract(t.Context(), spoolOf(t, "512k"), h.options)
	if !strings.Contains(fmt.Sprint(err), "no space") || stats.Fetched > 300<<10 {
		t.Errorf("fetched %d, and got %v", stats.Fetched, err)
	}
}

func TestADamagedLocalFileCostsTheLayer(t *testing.T) {
	t.Parallel()
	for _, damage := range []func(string) error{
		os.Remove,
		func(path string) error { return os.WriteFile(path, []byte(programIn(3)), 0o644) },
		func(path string) error { return errors.Join(os.Rename(path, path+"x"), os.Symlink(path+"x", path)) },
	} {
		h := newHolder(t, testimage.StartReferrersRegistry(t))
		d := h.publish()
		testenv.Check(t, damage(h.options.Local[0].Root+"/usr/lib/app-1.1/program"))
		if fetched := h.upgrade(h.find(h.now, plain)); fetched < d.Without || fetched > d.Without+d.Size {
			t.Errorf("fetched %d for %+v", fetched, d)
		}
	}
}

func TestADeltaResumes(t *testing.T) {
	t.Parallel()
	h := newHolder(t, testimage.StartRegistry(t))
	d, proxy := h.publish(), h.registry.Proxy(t)
	away := testimage.Status(503, "Retry-After", "3600")
	name := proxy.Host + "/os:2"
	h.options.Spool = roomySpool(t) + "/spool"
	interrupt := func() string {
		testenv.Check(t, os.RemoveAll(h.options.Spool))
		img, first := h.find(name, hasty), true
		proxy.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if first {
				first = false
				testimage.Cut(150_000)(w, r, next)
			}
			away(w, r, next)
		})
		_, _, err := extract(t, img, h.options)
		wantError(t, err, fault.Later, "registry-unavailable")
		proxy.Set(nil)
		files, _ := filepath.Glob(h.options.Spool + "/*")
		if len(files) != 1 {
			t.Fatalf("the spool has %q", files)
		}
		return files[0]
	}
	interrupt()
	if fetched := h.upgrade(h.find(name, plain)); fetched != d.Size-150_000 {
		t.Errorf("fetched %d more of %d", fetched, d.Size)
	}

	// What a power cut does to the spool costs the delta again, and not the layer.
	kept := interrupt()
	testenv.Check(t, errors.Join(os.Truncate(kept, 100_000), os.Truncate(kept, 150_000)))
	if fetched := h.upgrade(h.find(name, plain)); fetched > 2*d.Size {
		t.Errorf("fetched %d for a delta of %d", fetched, d.Size)
	}

	// A registry that fails for the delta alone does not hold the upgrade up.
	patch := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(kept), "sha256-"), ".blob1")
	h.options.Spool = ""
	for path, fail := range map[string]testimage.Fault{patch: away, patch[:20]: testimage.Status(404), "/referrers/": away, "/manifests/sha256-": testimage.Status(403)} {
		proxy.Set(testimage.OnPath(path, fail))
		if fetched := h.upgrade(h.find(name, hasty)); fetched < d.Size {
			t.Errorf("fetched %d", fetched)
		}
	}
}

func TestADeltaFileVerifiesWithNoNetwork(t *testing.T) {
	t.Parallel()
	for what, format := range testsign.Formats {
		h, key := newHolder(t, testimage.StartRegistry(t)), testsign.NewKey(t)
		signed := image.Options{Insecure: true, Trust: image.Trust{Keys: []string{key.Public}}}
		// The last layer is all new, and so goes into the file whole.
		novel := testimage.File{Path: "usr/novel", Data: testimage.Noise(99, 100<<10)}
		name, _ := pushIndex(t, h.registry, "os:index", entry(t, rebuiltRelease(2).With(novel), "linux/"+runtime.GOARCH))
		key.Sign(t, name, format)
		file := filepath.Join(t.TempDir(), "delta.tar")
		d, err := open(t, name, signed).ExportDelta(t.Context(), open(t, h.old, plain), file, image.ExtractOptions{})
		testenv.Check(t, err)
		img := h.find("oci-archive:"+file, signed)
		if fetched := h.upgrade(img); len(img.Info().Signers) != 1 || fetched != d.Size || d.Size > 320<<10 || img.Info().Digest != open(t, name, plain).Info().Digest {
			t.Errorf("%s: fetched %d for %+v of %+v", what, fetched, d, img.Info())
		}
		wantError(t, tryOpen(t, "oci-archive:"+file, image.Options{Trust: image.Trust{Keys: []string{testsign.NewKey(t).Public}}}), fault.Refused, "untrusted-signature")

		testenv.Check(t, os.Truncate(h.options.Local[0].Root+"/usr/lib/app-1.1/program", 5))
		_, _, err = extract(t, h.find("oci-archive:"+file, signed), h.options)
		wantError(t, err, fault.Failed, "needs-whole-image", rebuiltRelease(1).Digest(t))
	}
}

func TestADeltaFileOfOCIDelta(t *testing.T) {
	t.Parallel()
	h := newHolder(t, testimage.StartReferrersRegistry(t))
	now := open(t, h.now, plain)
	patch := string(tarDiff(t, operation(0, string(rebuiltRelease(2).Layers[1].Tar(t))), strings.Repeat(operation(0, ""), 100)))
	part := func(mediaType, blob, annotations string) string {
		return strings.TrimSuffix(describe(mediaType, blob), "}") + `,"annotations":{"io.github.containers.delta.content":` + annotations + `}}`
	}
	manifest, config := string(now.Manifest()), string(now.Config())
	name := rawLayout(t, fmt.Sprintf(`{"schemaVersion":2,"artifactType":"application/vnd.io.github.containers.oci-delta.v1","config":%s,"subject":%s,"layers":[%s,%s,%s,%s],`+
		`"annotations":{"io.github.containers.delta.source-config":%q}}`,
		describe("application/vnd.oci.empty.v1+json", "{}"), describe(string(types.OCIManifestSchema1), manifest),
		part(string(types.OCIManifestSchema1), manifest, `"image-manifest"`), part(string(types.OCIConfigJSON), config, `"image-config"`), part("text/plain", "?", `"something-later"`),
		part("application/vnd.tar-diff", patch, `"image-layer","io.github.containers.delta.to":"`+layerDigest(t, rebuiltRelease(2), 1)+`"`), digest.FromBytes(h.config),
	), "{}", manifest, config, patch)
	if fetched := h.upgrade(h.find(name, plain)); fetched != int64(len(patch)) {
		t.Errorf("fetched %d for a patch of %d", fetched, len(patch))
	}
}

func TestPublishingSaysWhyItCannot(t *testing.T) {
	t.Parallel()
	h := newHolder(t, testimage.StartRegistry(t))
	proxy := h.registry.Proxy(t)
	publish := func(old, now string) (image.Delta, error) {
		return open(t, now, plain).PublishDelta(t.Context(), open(t, old, plain), image.ExtractOptions{})
	}
	_, err := publish(h.now, h.now)
	wantError(t, err, fault.Usage, "same-image")
	_, err = publish(h.old, rebuiltRelease(2).Layout(t))
	wantError(t, err, fault.Usage, "bad-name", "--output")
	proxy.Set(testimage.OnPath("/uploads", testimage.Status(403)))
	_, err = publish(h.old, proxy.Host+"/os:2")
	wantError(t, err, fault.Failed, "unauthorized", "pushed", "--authfile")
	if d, err := publish(rebuiltRelease(2).With(testimage.File{Path: "more"}).Layout(t), proxy.Host+"/os:2"); d != (image.Delta{}) || err != nil {
		t.Errorf("with no layer to fetch, got %+v, %v", d, err)
	}
}

func TestPublishingLogsIn(t *testing.T) {
	check, h := wantNoSecret(t), newHolder(t, testimage.StartRegistry(t))
	for _, auth := range []testimage.Fault{basicAuth, new(tokenAuth).serve} {
		proxy, file := h.registry.Proxy(t), filepath.Join(t.TempDir(), "auth.json")
		testenv.Check(t, os.WriteFile(file, []byte(authJSON(proxy.Host, login)), 0o600))
		proxy.Set(auth)
		now := open(t, proxy.Host+"/os:2", image.Options{Insecure: true, AuthFile: file})
		_, err := now.PublishDelta(t.Context(), open(t, h.old, plain), image.ExtractOptions{})
		if err != nil || len(proxy.Requests("PUT /v2/os/manifests/sha256:")) == 0 || !h.find(h.now, plain).HasDelta() {
			t.Fatalf("%v, after %q", err, proxy.Requests("PUT"))
		}
		proxy.Set(both(testimage.OnPath("/manifests/", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			r.Header.Set("Authorization", r.Header.Get("Authorization")+"x")
			basicAuth(w, r, next)
		}), auth))
		_, err = now.PublishDelta(t.Context(), open(t, h.old, plain), image.ExtractOptions{})
		wantError(t, err, fault.Failed, "unauthorized")
		check(err)
	}
}

// Other programs name a source as its layer does, and that path may lead through a link.
func TestAPatchMayNameItsSourceThroughALink(t *testing.T) {
	t.Parallel()
	h := &holder{T: t, registry: testimage.StartReferrersRegistry(t)}
	h.hold(testimage.OS("1", testimage.File{Path: "lib/program", Data: programIn(2)}), rebuiltRelease(2))
	before, after, _ := strings.Cut(string(rebuiltRelease(2).Layers[1].Tar(t)), programIn(2))
	copyAll := string(binary.AppendUvarint([]byte{2}, uint64(len(programIn(2)))))
	patch := tarDiff(t, operation(0, before), operation(1, "lib/program"), copyAll, operation(0, after))
	h.attach(h.now, patch)
	if fetched := h.upgrade(h.find(h.now, plain)); fetched != int64(len(patch)) {
		t.Errorf("fetched %d for a patch of %d", fetched, len(patch))
	}
}

func TestWhatADeltaUncoversMustMatchTheListing(t *testing.T) {
	t.Parallel()
	h := &holder{T: t, registry: testimage.StartReferrersRegistry(t)}
	// The second release has no layer that the first lacks.
	second := rebuiltRelease(2)
	h.hold(second.With(testimage.File{Path: "usr/lib/app-1.2/program", Data: programIn(1)}), second)
	d := h.publish()
	if fetched := h.upgrade(h.find(h.now, plain)); fetched != d.Size || d.Size > 210<<10 {
		t.Errorf("fetched %d for %+v", fetched, d)
	}
	// The patch starts from the file that had replaced it.
	testenv.Check(t, os.WriteFile(h.options.Local[0].Root+"/usr/lib/app-1.2/program", []byte(programIn(3)), 0o644))
	h.options.Spool = roomySpool(t)
	scanned, written := h.find(h.now, plain), h.find(h.now, plain)
	most := written.MostToFetch(h.options.Spool)
	if fetched := h.upgrade(written); fetched != d.Size+d.Without || fetched > most || written.HasDelta() {
		t.Errorf("fetched %d of at most %d, for %+v", fetched, most, d)
	}
	h.options.Spool = ""
	if _, err := scanned.Inspect(t.Context(), h.options); err != nil || scanned.HasDelta() {
		t.Errorf("a scan took the patch, or failed: %v", err)
	}
}
