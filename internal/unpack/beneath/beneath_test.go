package beneath

import (
	"errors"
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestNoLinkIsFollowed(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	testenv.Check(t, errors.Join(os.MkdirAll(root+"/a/b", 0o755), os.Symlink("a", root+"/inside"),
		os.Symlink(outside, root+"/a/out"), os.Mkdir(outside+"/kept", 0o755)))
	top, err := Open(root)
	testenv.Check(t, err)
	defer top.Close()
	stepwise := func(rel string) (Dir, error) { fd, err := top.stepwise(rel); return Dir(fd), err }
	for rel, want := range map[string]bool{
		".": true, "a/b": true, "inside": false, "inside/b": false, "a/out/kept": false, "..": false, outside: false,
	} {
		for _, open := range []func(string) (Dir, error){top.Sub, stepwise} {
			if dir, err := open(rel); (err == nil) != want {
				t.Errorf("%s: %v", rel, err)
			} else if want {
				dir.Close()
			}
		}
	}
	testenv.Check(t, top.RemoveAll("a"))
	_, gone := os.Lstat(root + "/a")
	if _, err := os.Stat(outside + "/kept"); err != nil || gone == nil {
		t.Errorf("after removing: %v, %v", err, gone)
	}
}
