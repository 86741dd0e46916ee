package unpack

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func lowerLimits(to totals) (restore func()) {
	before := imageLimits
	imageLimits = to
	return func() { imageLimits = before }
}

func TestLimitsOnAnEntry(t *testing.T) {
	name, deep := strings.Repeat("n", maxName), strings.Repeat("d/", maxDepth-1)
	long := strings.Repeat(name+"/", 15) + name
	large := file("x", "")
	for i := range 5 {
		large = large.xattr(fmt.Sprint("user.", i), noise(1, 60<<10))
	}
	for words, items := range map[string][]item{
		"name length":         {file(name+"n", "")},
		"path length of":      {file(long+"/x", "")},
		"path depth of \"":    {file(deep+"d/f", "")},
		"of the target":       {symlink("l", long+"x")},
		"links take":          {symlink("l", deep), file("l/d/f", "")},
		"xattr size of \"f":   {file("f", "").xattr("user.a", noise(1, maxXattrValue+1))},
		"xattr size of \"x":   {large},
		"a name length in \"": {symlink("l", name+"n"), file("l/f", "")},
	} {
		t.Run(words, func(t *testing.T) { wantRefused(t, "limit", words, layer(t, items...)) })
	}
	// Both are as long as Linux lets a relative path be.
	extract(t, Options{}, layer(t, file(long, "x"), file(deep+"f", "x"), symlink("l", long)))
}

func TestLimitsOnAnImage(t *testing.T) {
	defer lowerLimits(totals{entries: 6, text: 1000, unpacked: 1 << 20})()
	three := layer(t, file("a", ""), file("b", ""), file(".wh.c", ""))
	tree, _ := extract(t, Options{}, three, three)
	wantRefused(t, "limit", "entry count", three, three, three)
	wantRefused(t, "limit", "entry count", layer(t, file("1/2/3/4/5/6/f", "")))
	wantRefused(t, "limit", "link targets and xattrs", layer(t, symlink("l", strings.Repeat("x", 1000))))
	half := layer(t, file("a", noise(1, 1<<19)))
	wantRefused(t, "limit", "unpacked size", half, half)
	served(three)
	_, err := Extract(t.Context(), t.TempDir(), []Layer{three, three, three}, Options{Local: []Local{tree}})
	if err == nil || !strings.Contains(err.Error(), "entry count") {
		t.Errorf("reused layers did not count: %v", err)
	}
	wantServed(t, three, 0)
}

// endless is a plain layer that starts with head and repeats body for ever,
// so only a refusal that reads no further can end.
func endless(head, body []byte) Layer {
	l := layerOf(nil, nil)
	l.Size, l.Blob = 1<<60, blobFunc(func(context.Context) io.Reader {
		at := 0
		return io.MultiReader(bytes.NewReader(head), readerFunc(func(p []byte) (int, error) {
			n := copy(p, body[at:])
			at = (at + n) % len(body)
			return n, nil
		}))
	})
	return l
}

func TestPastALimitNothingMoreIsRead(t *testing.T) {
	zeros := make([]byte, blockSize)
	var huge bytes.Buffer
	check(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: imageLimits.unpacked + 1}))
	wantRefused(t, "limit", "unpacked size of the layers is over 128.0 GiB", endless(huge.Bytes(), zeros))

	extendedHeader := archive(t, file("f", "").xattr("user.a", "b"))[:1024]
	wantRefused(t, "limit", "header size", endless(nil, extendedHeader))

	if err := skipPadding(readerFunc(func(p []byte) (int, error) { return len(p), nil })); err == nil || !strings.Contains(err.Error(), "padding") {
		t.Errorf("endless padding: %v", err)
	}
}

// One changed byte can claim a large window, so the digest is checked first.
func TestALargeZstdWindowIsRefusedOnlyInTheNamedBlob(t *testing.T) {
	const window256MiB = 18 << 3
	l := layerOf(append([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, window256MiB}, make([]byte, blockSize)...), nil)
	wantRefused(t, "limit", "zstd window", l)
	l.Digest = l.DiffID
	wantRefused(t, "bad-digest", "its digest is", l)
}

func TestTheTightestCgroupCounts(t *testing.T) {
	mount := t.TempDir()
	check(t, os.MkdirAll(filepath.Join(mount, "slice/unit"), 0o755))
	for name, content := range map[string]string{
		"self": "1:name=old:/x\n0::/slice/unit\n", "slice/memory.max": "1000\n",
		"slice/unit/memory.max": "max\n", "slice/unit/memory.high": "2000\n",
	} {
		check(t, os.WriteFile(filepath.Join(mount, name), []byte(content), 0o644))
	}
	if got := cgroupMemory(mount, filepath.Join(mount, "self")); got != 1000 {
		t.Errorf("got %d", got)
	}
}
