package unpack

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.podman.io/storage/pkg/chunked/compressor"
)

// chunkedLayer uses the compressor of podman, buildah and skopeo.
func chunkedLayer(tb testing.TB, items ...item) Layer {
	tb.Helper()
	tar, annotations, level := archive(tb, items...), map[string]string{}, 1
	var blob bytes.Buffer
	w, err := compressor.ZstdCompressor(&blob, annotations, &level)
	check(tb, err)
	_, err = w.Write(tar)
	check(tb, err)
	check(tb, w.Close())
	l := layerOf(blob.Bytes(), tar)
	l.Annotations = annotations
	return l
}

const packageSize = 50_000

// release has 30 files, of which three differ between versions.
func release(version uint64) (items []item) {
	for i := range uint64(30) {
		seed := i
		if i == 3 || i == 4 || i == 20 {
			seed += 100 * version
		}
		items = append(items, file(fmt.Sprint("usr/", i), noise(seed, packageSize)), file(fmt.Sprint("empty/", i), ""))
	}
	return append(items, file("zeros", fmt.Sprint(version, strings.Repeat("\x00", 1<<20), "end")))
}

func TestAChunkedLayerCostsWhatChanged(t *testing.T) {
	local, _ := extract(t, Options{}, layer(t, release(1)...))
	next := chunkedLayer(t, release(2)...)
	want, _ := extract(t, Options{}, next)
	wantServed(t, next, 1)

	for changed := int64(3); changed <= 4; changed++ {
		got, result := extract(t, Options{Local: []Local{local}}, next)
		wantSame(t, describe(t, want.Root, true), describe(t, got.Root, true))
		if n := served(next); n > changed*packageSize+10_000 || result.Reused != (30-changed)*packageSize {
			t.Errorf("%d changed files of %d bytes cost %d, with %+v", changed, packageSize, n, result)
		}
		damage(t, local.Root+"/usr/10")
	}
}

// withTable replaces the table of contents or the tar-split data.
func withTable(t *testing.T, l Layer, key string, edit func(string) string) Layer {
	blob := l.Blob.(*memoryBlob).data
	table, _ := tableSpan(l, tocPosition)
	annotations := maps.Clone(l.Annotations)
	rebuilt := slices.Clone(blob[:table.Offset-8])
	for _, k := range []string{tocPosition, tarSplitPosition} {
		span, _ := tableSpan(l, k)
		text, err := io.ReadAll(idleDecoders(nil).open(bytes.NewReader(blob[span.Offset:span.end()])))
		check(t, err)
		if k == key {
			if edited := edit(string(text)); edited != string(text) {
				text = []byte(edited)
			} else {
				t.Fatal("the edit changed nothing")
			}
		}
		frame := zstdOf(text)
		rebuilt = append(rebuilt, 0x50, 0x2a, 0x4d, 0x18, byte(len(frame)), byte(len(frame)>>8), 0, 0)
		annotations[k] = fmt.Sprintf("%d:%d:%d", len(rebuilt), len(frame), len(text))
		rebuilt = append(rebuilt, frame...)
	}
	edited := layerOf(rebuilt, nil)
	edited.DiffID, edited.Annotations = l.DiffID, annotations
	return edited
}

func TestTheWholeBlobHasTheLastWord(t *testing.T) {
	local, _ := extract(t, Options{}, layer(t, release(1)...))
	next := chunkedLayer(t, release(2)...)
	want, _ := extract(t, Options{}, next)
	replacing := func(old, with string) func(string) string {
		return func(s string) string { return strings.Replace(s, old, with, 1) }
	}
	sum := func(seed uint64) string { return layerOf([]byte(noise(seed, packageSize)), nil).Digest.String() }
	noRanges, noSplit, astray := next, next, next
	noRanges.Blob = &memoryBlob{data: next.Blob.(*memoryBlob).data, noRanges: true}
	noSplit.Annotations = map[string]string{tocPosition: next.Annotations[tocPosition]}
	astray.Annotations = map[string]string{tocPosition: "10:100:1:1", tarSplitPosition: "200:100:1"}
	for name, l := range map[string]Layer{
		"no ranges":               noRanges,
		"no tar-split data":       noSplit,
		"wrong positions":         astray,
		"the old file's digest":   withTable(t, next, tocPosition, replacing(sum(203), sum(103))),
		"a wrong size":            withTable(t, next, tocPosition, replacing(`"size":50000`, `"size":5`)),
		"frames outside the blob": withTable(t, next, tocPosition, replacing(`"endOffset":`, `"endOffset":99999`)),
		"cut tar-split data":      withTable(t, next, tarSplitPosition, func(s string) string { return s[:len(s)/2] }),
	} {
		t.Run(name, func(t *testing.T) {
			served(l)
			got, _ := extract(t, Options{Local: []Local{local}}, l)
			wantSame(t, describe(t, want.Root, true), describe(t, got.Root, true))
			if n := served(l); n < l.Size {
				t.Errorf("only %d of %d bytes were fetched", n, l.Size)
			}
		})
	}

	next.DiffID = layer(t).DiffID
	if _, err := Extract(t.Context(), t.TempDir(), []Layer{next}, Options{Local: []Local{local}}); err == nil || !strings.Contains(err.Error(), "diff id") {
		t.Errorf("with a wrong diff id: %v", err)
	}
}

func FuzzTableOfContents(f *testing.F) {
	f.Add(`{"version":1,"entries":[{"type":"reg","size":1,"offset":5,"endOffset":9,"digest":"sha256:00"},{"type":"dir"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		const end = 1 << 20
		files, _ := parseTOC(strings.NewReader(text), end)
		spans, _ := (&toc{files: files}).spans()
		for i, s := range spans {
			if s.Offset < 0 || s.Length <= 0 || s.end() > end || i > 0 && s.Offset < spans[i-1].end() {
				t.Fatalf("spans %v", spans)
			}
		}
	})
}
