package unpack

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

var check = testenv.Check

// item is an entry of a test layer.
type item struct {
	tar.Header
	content string
}

func entry(flag byte, name string, mode int64) item {
	return item{Header: tar.Header{Typeflag: flag, Name: name, Mode: mode, ModTime: time.Unix(1e9, 0), Format: tar.FormatPAX}}
}

func file(name, content string) item {
	i := entry(tar.TypeReg, name, 0o644)
	i.content, i.Size = content, int64(len(content))
	return i
}

func dir(name string) item { return entry(tar.TypeDir, name, 0o755) }

func symlink(name, target string) item {
	i := entry(tar.TypeSymlink, name, 0o777)
	i.Linkname = target
	return i
}

func hardlink(name, target string) item {
	i := entry(tar.TypeLink, name, 0o644)
	i.Linkname = target
	return i
}

func (i item) mode(mode int64) item { i.Mode = mode; return i }

func (i item) owner(uid, gid int) item { i.Uid, i.Gid = uid, gid; return i }

func (i item) record(key, value string) item {
	records := map[string]string{key: value}
	for k, v := range i.PAXRecords {
		records[k] = v
	}
	i.PAXRecords = records
	return i
}

func (i item) xattr(name, value string) item { return i.record("SCHILY.xattr."+name, value) }

func archive(tb testing.TB, items ...item) []byte {
	tb.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, i := range items {
		check(tb, w.WriteHeader(&i.Header))
		_, err := io.WriteString(w, i.content)
		check(tb, err)
	}
	check(tb, w.Close())
	return b.Bytes()
}

// noise is content that does not compress, the same for the same seed.
func noise(seed uint64, size int) string {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed))).Read(b)
	return string(b)
}

var gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

func gzipOf(data []byte) []byte {
	var b bytes.Buffer
	w := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(w)
	w.Reset(&b)
	_, _ = w.Write(data)
	_ = w.Close()
	return b.Bytes()
}

var zstdEncoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))

func zstdOf(data []byte) []byte { return zstdEncoder.EncodeAll(data, nil) }

// memoryBlob counts what it serves.
type memoryBlob struct {
	data     []byte
	noRanges bool
	served   atomic.Int64
}

func (b *memoryBlob) Open(_ context.Context, offset int64) (io.ReadCloser, error) {
	b.served.Add(int64(len(b.data)) - offset)
	return io.NopCloser(bytes.NewReader(b.data[offset:])), nil
}

func (b *memoryBlob) OpenSpans(_ context.Context, spans []Span) (io.ReadCloser, error) {
	if b.noRanges {
		return nil, ErrNoRanges
	}
	var parts []byte
	for i, s := range spans {
		if i > 0 && s.Offset < spans[i-1].end() {
			panic("spans out of order")
		}
		parts = append(parts, b.data[s.Offset:s.end()]...)
	}
	b.served.Add(int64(len(parts)))
	return io.NopCloser(bytes.NewReader(parts)), nil
}

// served gives the bytes that the layers' blobs served since it was last asked.
func served(layers ...Layer) (n int64) {
	for _, l := range layers {
		n += l.Blob.(*memoryBlob).served.Swap(0)
	}
	return n
}

func layerOf(blob, tar []byte) Layer {
	return Layer{Digest: digest.FromBytes(blob), DiffID: digest.FromBytes(tar), Size: int64(len(blob)), Blob: &memoryBlob{data: blob}}
}

func layer(tb testing.TB, items ...item) Layer {
	tb.Helper()
	tar := archive(tb, items...)
	return layerOf(gzipOf(tar), tar)
}

// extract makes a tree with an index, and checks that the two agree.
func extract(tb testing.TB, o Options, layers ...Layer) (Local, Result) {
	tb.Helper()
	return extractIn(tb, tb.TempDir(), o, layers...)
}

func extractIn(tb testing.TB, root string, o Options, layers ...Layer) (Local, Result) {
	tb.Helper()
	testenv.NeedRoot(tb)
	o.Index = tb.TempDir()
	result, err := Extract(tb.Context(), root, layers, o)
	check(tb, err)
	differences, err := fileindex.Verify(tb.Context(), o.Index, root)
	if err != nil || len(differences) > 0 {
		tb.Fatalf("the tree does not match its index: %v %v", differences, err)
	}
	return Local{root, o.Index}, result
}

// wantRefused also checks that a refused image leaves nothing behind.
func wantRefused(t *testing.T, reason, words string, layers ...Layer) {
	t.Helper()
	testenv.NeedRoot(t)
	root := t.TempDir()
	_, err := Extract(t.Context(), root, layers, Options{})
	_, scanErr := Scan(t.Context(), layers, Options{}, keepFirst(0))
	for _, err := range []error{err, scanErr} {
		if kind, got := fault.Of(err); kind != fault.Refused || string(got) != reason || !strings.Contains(err.Error(), words) {
			t.Fatalf("want a refusal for %s that says %q, got %s: %v", reason, words, got, err)
		}
	}
	if left := contents(t, root); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

// contents is a tree in brief: a file's content, "->" and a link's target, or "/".
func contents(tb testing.TB, root string) map[string]string {
	tb.Helper()
	tree := map[string]string{}
	walk(tb, root, func(rel, path string, info fs.FileInfo) {
		switch {
		case info.IsDir():
			tree[rel] = "/"
		case info.Mode().IsRegular():
			data, err := os.ReadFile(path)
			check(tb, err)
			tree[rel] = string(data)
		default:
			target, _ := os.Readlink(path)
			tree[rel] = "->" + target
		}
	})
	return tree
}

func walk(tb testing.TB, root string, visit func(rel, path string, info fs.FileInfo)) {
	tb.Helper()
	check(tb, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != root {
			visit(path[len(root)+1:], path, info)
		}
		return err
	}))
}

// describe is all that there is to a tree. It shares no code with the product.
func describe(tb testing.TB, root string, dirTimes bool) map[string]string {
	tb.Helper()
	tree, firstName := map[string]string{}, map[uint64]string{}
	walk(tb, root, func(rel, path string, info fs.FileInfo) {
		st := info.Sys().(*syscall.Stat_t)
		s := fmt.Sprintf("%v %d:%d %v", info.Mode(), st.Uid, st.Gid, xattrsOf(tb, path))
		if dirTimes || !info.IsDir() {
			s += fmt.Sprint(" at ", info.ModTime().UnixNano())
		}
		if !info.IsDir() {
			if firstName[st.Ino] == "" {
				firstName[st.Ino] = rel
			}
			target, _ := os.Readlink(path)
			s += fmt.Sprintf(" is %s, %d links, device %d ->%s", firstName[st.Ino], st.Nlink, st.Rdev, target)
		}
		if info.Mode().IsRegular() {
			data, err := os.ReadFile(path)
			check(tb, err)
			s += fmt.Sprintf(" %d bytes %x", len(data), fileindex.SumOf(data))
		}
		tree[rel] = s
	})
	return tree
}

func xattrsOf(tb testing.TB, path string) (pairs []string) {
	names, value := make([]byte, 1024), make([]byte, 1024)
	n, err := unix.Llistxattr(path, names)
	check(tb, err)
	for name := range strings.FieldsFuncSeq(string(names[:n]), func(r rune) bool { return r == 0 }) {
		n, err := unix.Lgetxattr(path, name, value)
		check(tb, err)
		pairs = append(pairs, fmt.Sprintf("%s=%x", name, value[:n]))
	}
	slices.Sort(pairs)
	return pairs
}

func wantSame(tb testing.TB, want, got map[string]string) {
	tb.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		tb.Fatalf("the trees differ (-want +got):\n%s", diff)
	}
}

func stat(tb testing.TB, root, rel string) unix.Stat_t {
	tb.Helper()
	var st unix.Stat_t
	check(tb, unix.Lstat(filepath.Join(root, rel), &st))
	return st
}

// mounted makes a filesystem in an image file.
func mounted(tb testing.TB, kind string, size int64) string {
	tb.Helper()
	testenv.NeedRoot(tb)
	image, at := filepath.Join(tb.TempDir(), "fs.img"), tb.TempDir()
	check(tb, os.WriteFile(image, nil, 0o600))
	check(tb, os.Truncate(image, size))
	testenv.Run(tb, "mkfs."+kind, "-q", image)
	testenv.Run(tb, "mount", "-o", "loop,noatime", image, at)
	tb.Cleanup(func() { testenv.Run(tb, "umount", at) })
	return at
}
