package merge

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
	"github.com/osupgrade/osupgrade/pkg/node/api"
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
		// Nearly every image here lacks it, and so gets it.
		if f.Text != defaultHosts {
			tr[strings.TrimPrefix(path, root+"/")] = f
		}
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

// newEtc is a node's /etc, which has come from the image base.
func newEtc(t *testing.T, base, node tree) Etc {
	t.Helper()
	return etcAt(t, node.write(t), base.write(t), t.TempDir(), Target{ID: 1})
}

func etcAt(t *testing.T, dir, image, data string, target Target) Etc {
	asides := Asides{Dir: data + "/set-aside", Draft: data + "/draft", Counter: data + "/last", Shared: data + "/state", Etc: func(int) string { return dir }}
	return Etc{Dir: dir, Image: image, Records: t.TempDir() + "/origins", Shared: asides.Shared, Asides: asides, Target: target}
}

// carry boots another image, and lists what is then held back, by the paths below /etc.
func carry(t *testing.T, from Etc, image tree) (Etc, []string) {
	t.Helper()
	home, next := t.TempDir(), image.write(t)
	to := etcAt(t, home+"/etc", home+"/image", filepath.Dir(from.Asides.Dir), Target{ID: from.ID + 1, Others: []int{from.ID}})
	to.Shared = from.Shared
	foretold, err := from.Compare(next)
	testenv.Check(t, err)
	testenv.Check(t, Copy(to.Image, next))
	changes, err := from.Carry(to)
	testenv.Check(t, err)
	later, err := to.Compare(to.Image)
	testenv.Check(t, err)
	held := heldBack(changes, "/etc/")
	if !slices.Equal(heldBack(foretold, "/etc/"), held) || !slices.Equal(heldBack(later, "/etc/"), held) {
		t.Fatalf("foretold are %v, merged %v, and listed afterwards %v", foretold, changes, later)
	}
	return to, held
}

func heldBack(changes []api.Change, prefix string) (paths []string) {
	for _, c := range changes {
		if c.HeldBack {
			paths = append(paths, strings.TrimPrefix(c.String(), prefix))
		}
	}
	slices.Sort(paths)
	return paths
}

func wantHeld(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("held back are %q, want %q", got, want)
	}
}
