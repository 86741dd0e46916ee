package etcmerge

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// file is what a test says or sees of one path.
type file struct {
	Kind  rune // f, d, l or p
	Text  string
	Mode  uint32
	Owner int
	Xattr string
}

type tree map[string]file

func reg(text string) file    { return file{Kind: 'f', Text: text, Mode: 0o644} }
func link(target string) file { return file{Kind: 'l', Text: target, Mode: 0o777} }
func mode(f file, m uint32) file {
	f.Mode = m
	return f
}

var dir = file{Kind: 'd', Mode: 0o755}

// complete adds the directories that the paths imply.
func (tr tree) complete() tree {
	full := tree{}
	for name := range tr {
		for parent := filepath.Dir(name); parent != "."; parent = filepath.Dir(parent) {
			full[parent] = dir
		}
	}
	maps.Copy(full, tr)
	return full
}

func (tr tree) write(t *testing.T) string {
	t.Helper()
	testenv.NeedRoot(t)
	root, full := t.TempDir(), tr.complete()
	for _, name := range slices.Sorted(maps.Keys(full)) {
		f, path := full[name], filepath.Join(root, name)
		switch f.Kind {
		case 'd':
			testenv.Check(t, os.Mkdir(path, 0o700))
		case 'l':
			testenv.Check(t, os.Symlink(f.Text, path))
		case 'p':
			testenv.Check(t, unix.Mkfifo(path, 0o600))
		default:
			testenv.Check(t, os.WriteFile(path, []byte(f.Text), 0o600))
		}
		testenv.Check(t, os.Lchown(path, f.Owner, f.Owner))
		if f.Kind != 'l' {
			testenv.Check(t, unix.Chmod(path, f.Mode))
		}
		if f.Xattr != "" {
			testenv.Check(t, unix.Lsetxattr(path, "user.test", []byte(f.Xattr), 0))
		}
	}
	return root
}

func read(t *testing.T, root string) tree {
	t.Helper()
	tr := tree{}
	testenv.Check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root {
			return err
		}
		st := info.Sys().(*syscall.Stat_t)
		f := file{Kind: 'p', Mode: st.Mode & 0o7777, Owner: int(st.Uid)}
		switch {
		case info.IsDir():
			f.Kind = 'd'
		case info.Mode()&fs.ModeSymlink != 0:
			f.Kind = 'l'
			f.Text, err = os.Readlink(path)
		case info.Mode().IsRegular():
			var data []byte
			data, err = os.ReadFile(path)
			f.Kind, f.Text = 'f', string(data)
		}
		buf := make([]byte, 64)
		if n, err := unix.Lgetxattr(path, "user.test", buf); err == nil {
			f.Xattr = string(buf[:n])
		}
		if st.Gid != st.Uid {
			return fmt.Errorf("%s belongs to %d:%d", path, st.Uid, st.Gid)
		}
		tr[strings.TrimPrefix(path, root+"/")] = f
		return err
	}))
	return tr
}

func want(t *testing.T, root string, wanted tree) {
	t.Helper()
	if d := cmp.Diff(wanted.complete(), read(t, root)); d != "" {
		t.Fatalf("tree (-want +got):\n%s", d)
	}
}

func merge(t *testing.T, base, node, next tree) (string, []string) {
	t.Helper()
	dst, b, n, x := filepath.Join(t.TempDir(), "etc"), base.write(t), node.write(t), next.write(t)
	foretold, err := Conflicts(b, n, x)
	testenv.Check(t, err)
	conflicts, err := Merge(dst, b, n, x)
	testenv.Check(t, err)
	if !slices.Equal(foretold, conflicts) {
		t.Fatalf("Conflicts gave %q, and Merge %q", foretold, conflicts)
	}
	return dst, conflicts
}
