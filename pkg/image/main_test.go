package image_test

import (
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/opencontainers/go-digest"
	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func TestMain(m *testing.M) {
	logrus.SetOutput(io.Discard)
	home, err := os.MkdirTemp("", "settings")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(home) }()
	settings, err := testimage.NewSettings(home)
	for name, value := range settings.Env() {
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
}

var (
	plain = image.Options{Insecure: true}
	// hasty is for tests that wait for every retry. It is still long beside any
	// delay that a busy machine causes, five times in a row.
	hasty = image.Options{Insecure: true, Patience: time.Second}
)

func open(t *testing.T, name string, o image.Options) *image.Image {
	t.Helper()
	img, err := image.Open(t.Context(), name, o)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, img.Close()) })
	return img
}

// tryOpen returns only the error.
func tryOpen(t *testing.T, name string, o image.Options) error {
	img, err := image.Open(t.Context(), name, o)
	if err == nil {
		return img.Close()
	}
	return err
}

func inspect(t *testing.T, name string, o image.Options) (*image.System, error) {
	img, err := image.Open(t.Context(), name, o)
	if err != nil {
		return nil, err
	}
	defer img.Close()
	return img.Inspect(t.Context(), image.ExtractOptions{})
}

func wantVersion(t *testing.T, name string, o image.Options, version string) {
	t.Helper()
	system, err := inspect(t, name, o)
	testenv.Check(t, err)
	if system.Version != version {
		t.Fatalf("%s has version %q, want %q", name, system.Version, version)
	}
}

// extract goes the way of an upgrade.
func extract(t *testing.T, img *image.Image, o image.ExtractOptions) (string, image.Stats, error) {
	t.Helper()
	testenv.NeedRoot(t)
	dir := t.TempDir()
	if err := img.Preflight(t.Context(), o); err != nil {
		return dir, image.Stats{}, err
	}
	stats, err := img.Extract(t.Context(), dir, o)
	return dir, stats, err
}

func wantFile(t *testing.T, dir, name, content string) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	testenv.Check(t, err)
	if string(data) != content {
		t.Fatalf("%s has the wrong content (%d bytes, want %d)", name, len(data), len(content))
	}
}

func wantError(t *testing.T, err error, kind fault.Kind, reason string, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want %s", reason)
	}
	if gotKind, gotReason := fault.Of(err); gotKind != kind || string(gotReason) != reason {
		t.Fatalf("got exit %d, %s; want exit %d, %s:\n%v", gotKind, gotReason, kind, reason, err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("the error does not say %q:\n%v", word, err)
		}
	}
	t.Log(err)
}

func layerDigest(t *testing.T, img testimage.Image, n int) string {
	t.Helper()
	m, err := img.Build(t).Manifest()
	testenv.Check(t, err)
	return m.Layers[n].Digest.String()
}

// pushIndex returns the name and the digest of an index of the images.
func pushIndex(t *testing.T, r *testimage.Registry, repoTag string, entries ...mutate.IndexAddendum) (string, string) {
	t.Helper()
	index := mutate.AppendManifests(empty.Index, entries...)
	testenv.Check(t, remote.WriteIndex(r.Ref(t, repoTag), index))
	d, err := index.Digest()
	testenv.Check(t, err)
	return r.Host + "/" + repoTag, d.String()
}

func entry(t *testing.T, img testimage.Image, platform string) mutate.IndexAddendum {
	p, err := v1.ParsePlatform(platform)
	testenv.Check(t, err)
	return mutate.IndexAddendum{Add: img.Build(t), Descriptor: v1.Descriptor{Platform: p}}
}

// rawLayout is an OCI layout of any manifest and blobs, however wrong.
func rawLayout(t *testing.T, manifest string, blobs ...string) string {
	t.Helper()
	dir := t.TempDir()
	testenv.Check(t, os.MkdirAll(dir+"/blobs/sha256", 0o755))
	for _, blob := range append(blobs, manifest) {
		testenv.Check(t, os.WriteFile(dir+"/blobs/sha256/"+digest.FromString(blob).Encoded(), []byte(blob), 0o644))
	}
	index := `{"schemaVersion":2,"manifests":[` + describe("application/vnd.oci.image.manifest.v1+json", manifest) + `]}`
	testenv.Check(t, os.WriteFile(dir+"/index.json", []byte(index), 0o644))
	return "oci:" + dir
}

func describe(mediaType, blob string) string {
	return `{"mediaType":"` + mediaType + `","digest":"` + digest.FromString(blob).String() + `","size":` + strconv.Itoa(len(blob)) + `}`
}

// both runs one fault behind the other.
func both(outer, inner testimage.Fault) testimage.Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		outer(w, r, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { inner(w, r, next) }))
	}
}
