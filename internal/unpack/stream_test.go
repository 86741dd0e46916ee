package unpack

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const skippableFrame = "\x5a\x2a\x4d\x18\x03\x00\x00\x00abc"

func TestEveryFormOfBlob(t *testing.T) {
	big := noise(1, 3*blockSize+5)
	global := item{Header: tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": "x"}}}
	tar := archive(t, global, file("a", "small"), file("b", big))
	for name, blob := range map[string][]byte{
		"plain":             tar,
		"gzip":              gzipOf(tar),
		"many gzip members": slices.Concat(gzipOf(tar[:700]), gzipOf(nil), gzipOf(tar[700:])),
		"zstd":              zstdOf(tar),
		"many zstd frames": slices.Concat([]byte(skippableFrame), zstdOf(tar[:700]), []byte(skippableFrame),
			zstdOf(tar[700:]), []byte(skippableFrame)),
	} {
		t.Run(name, func(t *testing.T) {
			l := layerOf(blob, tar)
			var last int64
			tree, result := extract(t, Options{Progress: func(_ int, done int64) { last = done }}, l)
			wantSame(t, files{"a": "small", "b": big}, contents(t, tree.Root))
			if size := int64(len(big) + 5); last != l.Size || result != (Result{Written: size, Unpacked: size, Entries: 2}) {
				t.Errorf("progress ended at %d of %d, with %+v", last, l.Size, result)
			}
			l.Digest, l.DiffID = digest.SHA512.FromBytes(blob), digest.SHA512.FromBytes(tar)
			extract(t, Options{}, l)
		})
	}
}

func TestEmptyAndRepeatedLayers(t *testing.T) {
	zeros := make([]byte, 10240)
	twice := layer(t, file("a", "1"), file(".wh.b", ""))
	empty := []Layer{layerOf(nil, nil), layerOf(gzipOf(nil), nil), layerOf(zeros, zeros), layerOf(gzipOf(zeros[:512]), zeros[:512])}
	tree, _ := extract(t, Options{}, slices.Concat([]Layer{twice}, empty, []Layer{layer(t, file("a", "2"), file("b", "2")), twice})...)
	wantSame(t, files{"a": "1"}, contents(t, tree.Root))
	for _, l := range empty {
		l.DiffID = twice.DiffID
		wantRefused(t, "bad-digest", "diff id", l)
	}
}

func TestWhatIsNotTheNamedBlobIsRefused(t *testing.T) {
	tar := archive(t, file("a", "1"), file("b", noise(2, 2*blockSize)))
	other := archive(t, file("a", "2"), file("b", noise(2, 2*blockSize)))
	serving := func(l Layer, data []byte) Layer { l.Blob = &memoryBlob{data: data}; return l }
	flipped := gzipOf(tar)
	flipped[len(flipped)/2] ^= 1
	firstEntry := tar[:1024]
	framed := append(zstdOf(tar), skippableFrame...)
	for name, c := range map[string]struct {
		layer Layer
		words string
	}{
		"another valid tar":         {serving(layerOf(tar, tar), other), "its digest is"},
		"a flipped bit":             {serving(layerOf(gzipOf(tar), tar), flipped), "its digest is"},
		"a changed skippable frame": {serving(layerOf(framed, tar), append(slices.Clone(framed[:len(framed)-1]), 'x')), "its digest is"},
		"cut between entries":       {serving(layerOf(tar, tar), firstEntry), "its size is 1024 bytes"},
		"cut within gzip":           {serving(layerOf(gzipOf(tar), tar), gzipOf(tar)[:5000]), "its size is 5000 bytes"},
		"too long":                  {serving(layerOf(tar, tar), append(slices.Clone(tar), 0)), "its size is over"},
		"cut before compression":    {layerOf(gzipOf(firstEntry), tar), "diff id"},
		"more after the end marker": {layerOf(gzipOf(slices.Concat(tar, other)), tar), "diff id"},
		"plain, with another id":    {layerOf(tar, other), "diff id"},
		"a digest that is a path":   {Layer{Digest: digest.FromString(""), DiffID: "sha256:../../x"}, "invalid checksum"},
	} {
		t.Run(name, func(t *testing.T) { wantRefused(t, "bad-digest", c.words, layer(t, file("fine", "x")), c.layer) })
	}
}

func TestWhatIsNotALayerIsRefused(t *testing.T) {
	junk, tar := []byte(noise(3, 4096)), archive(t, file("a", noise(3, 2*blockSize)))
	for words, l := range map[string]Layer{
		"invalid tar header": layerOf(junk, junk),
		"unexpected EOF":     layerOf(gzipOf(tar[:blockSize]), tar[:blockSize]),
		"with xz":            layerOf([]byte("\xfd7zXZ\x00...."), nil),
		"gzip":               layerOf(append(gzipOf(tar), junk...), tar),
	} {
		wantRefused(t, "bad-layer", words, l)
	}
}

type blobFunc func(ctx context.Context) io.Reader

func (f blobFunc) Open(ctx context.Context, _ int64) (io.ReadCloser, error) {
	return io.NopCloser(f(ctx)), nil
}

func TestAFailureOfTheSourceIsNotTheImages(t *testing.T) {
	testenv.NeedRoot(t)
	tar := archive(t, file("a", noise(4, 2*blockSize)))
	failures := []error{fault.Later.Errorf("busy", "wait"), errors.New("reset"), io.ErrUnexpectedEOF, fmt.Errorf("read: %w", io.EOF)}
	for _, blob := range [][]byte{tar, gzipOf(tar), zstdOf(tar)} {
		for _, failure := range failures {
			for _, at := range []int{0, 5, blockSize + 1, len(blob) - 1} {
				l := layerOf(blob, tar)
				l.Blob = blobFunc(func(context.Context) io.Reader {
					return io.MultiReader(bytes.NewReader(blob[:at]), iotest.ErrReader(failure))
				})
				_, err := Extract(t.Context(), t.TempDir(), []Layer{l}, Options{})
				if !errors.Is(err, failure) || errors.Is(err, fault.Refused) {
					t.Errorf("%q at %d of %x...: got %v", failure, at, blob[:2], err)
				}
			}
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// stalling serves half of a layer, calls then, and waits to be cancelled.
func stalling(l Layer, then func()) Layer {
	data := l.Blob.(*memoryBlob).data
	l.Blob = blobFunc(func(ctx context.Context) io.Reader {
		return io.MultiReader(bytes.NewReader(data[:len(data)/2]), readerFunc(func([]byte) (int, error) {
			then()
			<-ctx.Done()
			return 0, ctx.Err()
		}))
	})
	return l
}

func TestCancelLeavesNothing(t *testing.T) {
	testenv.NeedRoot(t)
	ctx, cancel := context.WithCancel(t.Context())
	root := t.TempDir()
	layers := []Layer{layer(t, file("a", "a")), stalling(layer(t, file("b", noise(5, 8*blockSize))), cancel)}
	if _, err := Extract(ctx, root, layers, Options{}); !errors.Is(err, context.Canceled) || errors.Is(err, fault.Refused) {
		t.Errorf("got %v", err)
	}
	wantSame(t, files{}, contents(t, root))
}

func TestUpperLayersDoNotWaitForLowerOnes(t *testing.T) {
	// The upper layer is larger than all the buffers, and the lower one
	// does not start until that has been read to its end.
	big := string(make([]byte, 64*blockSize))
	tar := archive(t, file("a", "upper"), file("big", big))
	lower, upper := layer(t, file("a", "lower")), layerOf(tar, tar)
	done, data := make(chan struct{}), lower.Blob.(*memoryBlob).data
	upper.Blob = blobFunc(func(context.Context) io.Reader {
		return io.MultiReader(bytes.NewReader(tar), readerFunc(func([]byte) (int, error) { close(done); return 0, io.EOF }))
	})
	lower.Blob = blobFunc(func(context.Context) io.Reader { <-done; return bytes.NewReader(data) })
	tree, _ := extract(t, Options{Workers: 2}, lower, upper)
	if got := contents(t, tree.Root); got["a"] != "upper" || got["big"] != big {
		t.Errorf("a is %q", got["a"])
	}
}

func FuzzLayer(f *testing.F) {
	f.Add(archive(f, dir("d"), file("d/a", "1").record("SCHILY.acl.access", "user:1:rwx"), symlink("l", "d"), hardlink("l/b", "d/a"), file("l/.wh.a", "")))
	f.Fuzz(func(t *testing.T, tar []byte) {
		defer lowerLimits(totals{entries: 1000, text: 1 << 20, unpacked: 1 << 22})()
		l := layerOf(tar, tar)
		_, err := Scan(t.Context(), []Layer{l, l}, Options{}, keepFirst(8))
		if err != nil && !errors.Is(err, fault.Refused) {
			t.Errorf("an error without a class: %v", err)
		}
	})
}
