package fileindex

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

var check = testenv.Check

// indexed makes a tree of files that hold their own names, with the index inside it.
func indexed(t *testing.T, names ...string) (root, index string) {
	root = t.TempDir()
	for _, name := range names {
		write(t, root, name, name)
	}
	check(t, os.Symlink("a", root+"/link"))
	index = root + "/own/index"
	check(t, os.Mkdir(root+"/own", 0o755))
	staging := t.TempDir()
	check(t, Files.Encode(slices.Values([]*Entry{})).Save(staging))
	check(t, Amend(staging, root, "/"))
	check(t, os.Rename(staging, index))
	return root, index
}

func write(t *testing.T, root, name, content string) {
	check(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
	check(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o644))
}

func wantDifferences(t *testing.T, index, root string, want []Difference, ignore ...string) {
	t.Helper()
	got, err := Verify(t.Context(), index, root, ignore...)
	check(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestVerifyFindsEveryKindOfChange(t *testing.T) {
	testenv.NeedRoot(t)
	defer unix.Umask(unix.Umask(0o022))
	root, index := indexed(t, "content", "mode", "owner", "xattr", "type", "gone", "touched", "dir/moved", "var/x")
	wantDifferences(t, index, root, nil)

	write(t, root, "content", "CONTENT")
	write(t, root, "touched", "touched")
	write(t, root, "new/deep/file", "")
	write(t, root, "lost+found/1", "")
	write(t, root, "var/y", "")
	outside := filepath.Join(t.TempDir(), "dir")
	check(t, errors.Join(
		os.Chmod(root+"/mode", 0o755|os.ModeSetuid), os.Chown(root+"/owner", 1, 2), unix.Setxattr(root+"/xattr", "user.a", nil, 0),
		os.Remove(root+"/type"), unix.Mkfifo(root+"/type", 0o644), os.Remove(root+"/gone"), os.Remove(root+"/var/x"),
		os.Remove(root+"/link"), os.Symlink("b", root+"/link"), os.Rename(root+"/dir", outside), os.Symlink(outside, root+"/dir")))
	wantDifferences(t, index, root, []Difference{
		{"content", Changed, "content"},
		{"dir", Changed, "a symbolic link, was a directory"},
		{"dir/moved", Missing, ""},
		{"gone", Missing, ""},
		{"link", Changed, `target "b", was "a"`},
		{"mode", Changed, "mode 4755, was 0644"},
		{"new", Extra, ""},
		{"owner", Changed, "owner 1:2, was 0:0"},
		{"type", Changed, "a named pipe, was a file"},
		{"xattr", Changed, "extended attributes"},
	}, "/var")
}

func TestAmendTakesInOnlyWhatItIsTold(t *testing.T) {
	root, index := indexed(t, "replaced", "removed/file", "untold")
	write(t, root, "replaced", "new")
	write(t, root, "untold", "new")
	write(t, root, "usr/local/bin/tool", "new")
	write(t, root, "usr/stray", "")
	check(t, os.RemoveAll(root+"/removed"))
	check(t, Amend(index, root, "replaced", "removed", "/usr/local/bin/tool", "never/there"))
	wantDifferences(t, index, root, []Difference{{"untold", Changed, "content"}, {"usr/stray", Extra, ""}})
}

// The format is frozen: every later release must read this.
const frozen = "osupgrade-index 1 files a-later-word\n" +
	"# a later line\n" +
	"d\t1777\t0\t0\t-5\t0\t0\t-\t\"tmp\"\t\"\"\n" +
	"F\t4755\t3000000\t7\t1700000000\t9\t0\taf1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262\t" +
	`"a\t\xff\u00e9"` + "\t\"\"\t\"user.a\"\t" + `"\x00"` + "\n"

func storing(t *testing.T, text string) (index string) {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	_, err := z.Write([]byte(text))
	check(t, errors.Join(err, z.Close()))
	index = t.TempDir()
	write(t, index, Files.file, b.String())
	return index
}

func TestTheStoredFormat(t *testing.T) {
	got, err := load(storing(t, frozen))
	check(t, err)
	odd := "a\t\xffé"
	if diff := cmp.Diff(byPath{
		"tmp": {Path: "tmp", Type: Dir, Mode: 0o1777, Seconds: -5},
		odd: {
			Path: odd, Type: File, Sparse: true, Mode: 0o4755, UID: 3000000, GID: 7, Seconds: 1700000000, Nanos: 9,
			Sum: SumOf(nil), Xattrs: []Xattr{{"user.a", "\x00"}},
		},
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestADamagedOrNewerIndexIsAnError(t *testing.T) {
	if _, err := load(storing(t, "osupgrade-index 2 reshaped\n")); !errors.Is(err, record.ErrNewer) {
		t.Errorf("newer: %v", err)
	}
	if _, err := load(storing(t, "osupgrade-index 1 files\nd\t755\t0\t0\t0\t0\t0\t-\t\"../out\"\t\"\"\n")); err == nil {
		t.Error("a path that leads out was accepted")
	}
	index := storing(t, frozen)
	data, err := os.ReadFile(filepath.Join(index, Files.file))
	check(t, err)
	for n := range data {
		write(t, index, Files.file, string(data[:n]))
		if _, err := load(index); err == nil {
			t.Fatalf("cut at %d of %d bytes, it was accepted", n, len(data))
		}
	}
}

func FuzzLine(f *testing.F) {
	f.Add(frozen[bytes.IndexByte([]byte(frozen), 'F') : len(frozen)-1])
	f.Fuzz(func(t *testing.T, line string) {
		e, err := parseLine(line)
		if err != nil {
			return
		}
		encoded := appendLine(nil, &e)
		again, err := parseLine(string(encoded[:len(encoded)-1]))
		if err != nil || !cmp.Equal(e, again) {
			t.Errorf("%q came back as %+v, %v", encoded, again, err)
		}
	})
}
