package tardiff

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

type file = testimage.File

func oldOf(tb testing.TB, files ...file) *Old {
	scratch, err := os.Create(filepath.Join(tb.TempDir(), "old"))
	testenv.Check(tb, err)
	tb.Cleanup(func() { testenv.Check(tb, scratch.Close()) })
	old := NewOld(scratch)
	var tree []fileindex.Entry
	for _, f := range files {
		e := &fileindex.Entry{Path: f.Path, Type: fileindex.File, Size: int64(len(f.Data)), Sum: fileindex.SumOf([]byte(f.Data))}
		old.Keep(e)(strings.NewReader(f.Data))
		tree = append(tree, *e)
	}
	testenv.Check(tb, old.List(tree))
	return old
}

func apply(old *Old, patch []byte, memory, maxSize int64) ([]byte, error) {
	r, err := NewReader(bytes.NewReader(patch), old.Open, memory, maxSize)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

// roundTrip returns the patch, once it has given the tar back.
func roundTrip(tb testing.TB, old *Old, layer []byte) []byte {
	tb.Helper()
	name := filepath.Join(tb.TempDir(), "tar")
	testenv.Check(tb, os.WriteFile(name, layer, 0o600))
	f, err := os.Open(name)
	testenv.Check(tb, err)
	defer f.Close()
	var patch bytes.Buffer
	testenv.Check(tb, old.Diff(tb.Context(), &patch, f))
	got, err := apply(old, patch.Bytes(), UsualMemory, int64(len(layer)))
	if err != nil || !bytes.Equal(got, layer) {
		tb.Fatalf("the patch gives %d bytes for %d, and not the same: %v", len(got), len(layer), err)
	}
	return patch.Bytes()
}

// rebuilt changes a file as a compiler would: parts come, go and move, and addresses differ.
func rebuilt(random *rand.Rand, data string) string {
	b := []byte(data)
	for range 1 + random.IntN(6) {
		from := random.IntN(len(b) + 1)
		to := min(len(b), from+random.IntN(400))
		switch random.IntN(4) {
		case 0:
			b = slices.Insert(b, from, []byte(testimage.Noise(random.Uint64(), to-from))...)
		case 1:
			b = slices.Delete(b, from, to)
		case 2:
			b = slices.Concat(b[from:], b[:from])
		case 3:
			for ; from < len(b); from += 50 {
				b[from] += 16
			}
		}
	}
	return string(b)
}

func TestAnyLayerComesBack(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		var before, now testimage.Layer
		for n := range 40 {
			data := testimage.Noise(random.Uint64(), random.IntN(1<<random.IntN(16)))
			if n%4 == 0 {
				data = strings.Repeat(data[:min(len(data), random.IntN(40))], random.IntN(500))
			}
			f := file{Path: fmt.Sprintf("usr/lib/%c/file", 'A'+n), Data: data}
			before = append(before, f)
			switch random.IntN(8) {
			case 0:
			case 1:
				f.Path += "-moved"
			case 2:
				f.Hole = 8192
			case 3:
				f.Data, f.Link = "", strings.Repeat("long/", 40)
			default:
				f.Data = rebuilt(random, f.Data)
			}
			now = append(now, f)
		}
		old := oldOf(t, before...)
		// Bytes after the end of a tar count for its diff id.
		layer := append(now.Tar(t), make([]byte, random.IntN(3)*5000)...)
		if patch := roundTrip(t, old, layer); seed == 0 && !bytes.Equal(patch, roundTrip(t, old, layer)) {
			t.Error("the same input gave another patch")
		}
	}
	roundTrip(t, oldOf(t), nil)
}

func TestFilesArePairedAcrossNames(t *testing.T) {
	const object = "sysroot/ostree/repo/objects/8a/5d.file"
	for before, names := range map[string][]string{
		"usr/bin/same": {"usr/bin/same"},
		"usr/lib/modules/6.1.0-9-amd64/kernel/fs/ext4/ext4.ko": {"usr/lib/modules/6.1.0-10-amd64/kernel/fs/ext4/ext4.ko"},
		"usr/lib/modules/6.9.3-arch1-1/drivers/e1000.ko":       {"usr/lib/modules/6.10-rc2-zen/drivers/e1000.ko"},
		"boot/vmlinuz-6.8.5-301.fc40.x86_64":                   {"boot/vmlinuz-6.11.4-301.fc41.x86_64"},
		"usr/lib/libz.so.1.2.13":                               {"usr/lib/libz.so.1.3"},
		"usr/lib/libstd-0123456789abcdef.so":                   {"usr/lib/libstd-fedcba9876543210.so"},
		"sbin/tool":                                            {"usr/bin/tool"},
		"usr/bin/bash":                                         {object, "usr/bin/bash"},
	} {
		data := testimage.Noise(1, 100<<10)
		decoy := func(path string) file { return file{Path: path, Data: testimage.Noise(2, 100<<10)} }
		old := oldOf(t, decoy("opt/other/"+filepath.Base(before)+"x"), decoy("usr/lib/modules/6.1.0-9-amd64/kernel/fs/ext2/ext2.ko"),
			decoy("usr/lib/modules/6.9.3-arch1-1/staging/e1000.ko"), file{Path: object, Data: data}, file{Path: before, Data: data})
		layer := testimage.Layer{{Path: names[0], Data: rebuilt(rand.New(rand.NewPCG(3, 0)), data)}}
		for _, name := range names[1:] {
			layer = append(layer, file{Path: name, Hardlink: names[0]})
		}
		if size := len(roundTrip(t, old, layer.Tar(t))); size > 4<<10 {
			t.Errorf("%s cost %d bytes after %s", names, size, before)
		}
		if _, err := old.Open(object); err == nil {
			t.Error("a patch could name an ostree object")
		}
	}
}

func op(code byte, n uint64, data ...string) string {
	return string(binary.AppendUvarint([]byte{code}, n)) + strings.Join(data, "")
}

func withData(code byte, data string) string { return op(code, uint64(len(data)), data) }

func compress(tb testing.TB, data string, options ...zstd.EOption) string {
	var b bytes.Buffer
	w, err := zstd.NewWriter(&b, append(options, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithZeroFrames(true))...)
	testenv.Check(tb, err)
	_, err = io.WriteString(w, data)
	testenv.Check(tb, errors.Join(err, w.Close()))
	return b.String()
}

func patchOf(tb testing.TB, magic string, ops ...string) []byte {
	return []byte(magic + compress(tb, strings.Join(ops, "")))
}

func TestEachOperationAsTheFormatDescribesIt(t *testing.T) {
	words := strings.Repeat("a dictionary of words, ", 10)
	old := oldOf(t, file{Path: "a", Data: "0123456789"}, file{Path: "b", Data: words})
	got, err := apply(old, patchOf(t, "tardf2\n\x00",
		"\x00\x02<<", "\x01\x01a", "\x02\x02", "\x00\x01-", "\x03\x02\x01\xff", "\x02\x01", "\x04\x08", "\x02\x02", "\x01\x01a", "\x02\x01",
		"\x01\x01b", withData(5, compress(t, words+"!", zstd.WithEncoderDictRaw(0, []byte(words)))), "\x00\x02>>",
	), 48<<20, 1000)
	if want := "<<01-324890" + words + "!>>"; string(got) != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestWrongPatchesAreErrors(t *testing.T) {
	old := oldOf(t, file{Path: "a", Data: "0123456789"}, file{Path: "large", Data: string(make([]byte, maxDictionary+1))})
	open, megabyte := withData(opOpen, "a"), withData(opData, string(make([]byte, 1<<20)))
	for words, patch := range map[string][]byte{
		"not a tar-diff":             []byte("tardf9\n\x00"),
		"unexpected EOF":             patchOf(t, magic1, op(opData, 5, "abc")),
		"overflows":                  patchOf(t, magic1, "\x00"+strings.Repeat("\xff", 11)),
		"has the length":             patchOf(t, magic1, open, op(opSeek, 1<<63), op(opCopy, 1)),
		"unknown operation 5":        patchOf(t, magic1, open, withData(opDictionary, "x")),
		"before it has opened":       patchOf(t, magic1, op(opCopy, 1)),
		"past the end":               patchOf(t, magic1, open, op(opSeek, 9), withData(opAdd, "ab")),
		"has no file":                patchOf(t, magic1, withData(opOpen, "../../etc/passwd")),
		"a path of":                  patchOf(t, magic1, op(opOpen, 1<<40)),
		"produces more than":         patchOf(t, magic1, megabyte, megabyte, megabyte),
		"too many operations":        patchOf(t, magic1, strings.Repeat(op(opSeek, 0), 2*spareOps)),
		"for the size of its output": patchOf(t, magic1, strings.Repeat(open+op(opCopy, 10), 5000)),
		"a dictionary of":            patchOf(t, magic2, withData(opOpen, "large"), withData(opDictionary, "x")),
		"a frame of":                 patchOf(t, magic2, open, op(opDictionary, 1<<40)),
		"needs 512.0 MiB":            []byte(magic1 + "\x28\xb5\x2f\xfd\x00\x98\x01\x00\x00"),
		"window size exceeded":       patchOf(t, magic2, open, withData(opDictionary, "\x28\xb5\x2f\xfd\x00\x98\x01\x00\x00")),
		"size exceeded":              append(patchOf(t, magic1, open), "\x28\xb5\x2f\xfd\x00\x98\x01\x00\x00"...),
		"magic number mismatch":      append(patchOf(t, magic1, open), "trailing"...),
	} {
		if _, err := apply(old, patch, 48<<20, 2<<20); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
}

// FuzzReader takes the operations uncompressed, since the fuzzer would not get past zstd's checksum.
func FuzzReader(f *testing.F) {
	old := oldOf(f, file{Path: "a", Data: testimage.Noise(1, 20_000)}, file{Path: "b", Data: "b"})
	open := withData(opOpen, "a")
	f.Add([]byte(open + op(opCopy, 9000) + op(opSeek, 3) + withData(opAdd, "abc") + withData(opData, "x")))
	f.Add([]byte(open + withData(opDictionary, compress(f, "some words"))))
	f.Fuzz(func(t *testing.T, ops []byte) {
		const limit, maxBlock = 100_000, 100_000
		ops = ops[:min(len(ops), maxBlock)]
		header := binary.LittleEndian.AppendUint32(nil, uint32(len(ops))<<3|1)[:3]
		for _, patch := range [][]byte{slices.Concat([]byte(magic2+"\x28\xb5\x2f\xfd\x00\x38"), header, ops), append([]byte(magic2), ops...)} {
			if got, _ := apply(old, patch, 48<<20, limit); len(got) > limit {
				t.Errorf("it gave %d bytes", len(got))
			}
		}
	})
}

func FuzzMatcher(f *testing.F) {
	f.Add([]byte(strings.Repeat("the quick brown fox ", 9)), []byte(strings.Repeat("a quick brown fax, the quick brown ", 5)))
	f.Fuzz(func(t *testing.T, before, now []byte) {
		var m matcher
		m.index(before)
		done := 0
		testenv.Check(t, m.stretches(t.Context(), now, func(s stretch) {
			if s.start < done || s.end <= s.start || s.end > len(now) || s.start+s.shift < 0 || s.end+s.shift > len(before) {
				t.Fatalf("%+v after %d, in files of %d and %d bytes", s, done, len(before), len(now))
			}
			done = s.end
		}))
	})
}

func TestALargeFileIsIndexedSparsely(t *testing.T) {
	data := testimage.Noise(1, maxIndexed+1<<20)
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	testenv.Check(t, w.WriteHeader(&tar.Header{Name: "initrd", Size: int64(len(data))}))
	_, err := io.WriteString(w, data[5<<20+1:]+data[:5<<20+1])
	testenv.Check(t, errors.Join(err, w.Close()))
	if size := len(roundTrip(t, oldOf(t, file{Path: "initrd", Data: data}), layer.Bytes())); size > 1000 {
		t.Errorf("swapping two parts cost %d bytes", size)
	}
}
