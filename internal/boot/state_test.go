package boot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// populating is a boot whose image has one file in /srv.
func populating(t *testing.T, dir string) (*boot, []deployment.Persistent) {
	b, srv := &boot{data: persist.Dir(dir)}, t.TempDir()
	testenv.Check(t, os.WriteFile(srv+"/file", nil, 0o644))
	testenv.Check(t, os.MkdirAll(filepath.Dir(b.data.Populated(b.ID)), 0o755))
	return b, []deployment.Persistent{{Name: "/srv", At: srv}}
}

func TestNoMarkerUnlessTheFilesAreFlushed(t *testing.T) {
	// The paths below this one are cleaned and work. The flush opens it as it is, and fails.
	b, shared := populating(t, t.TempDir()+"/missing/..")
	err := b.populate(shared)
	if _, statErr := os.Stat(b.data.Populated(b.ID)); err == nil || !errors.Is(statErr, fs.ErrNotExist) {
		t.Errorf("populate gave %v, and the marker %v", err, statErr)
	}
}

func TestAnUnreadableMarkerBringsNoDeletedFileBack(t *testing.T) {
	b, shared := populating(t, t.TempDir())
	marker := b.data.Populated(b.ID)
	testenv.Check(t, os.Symlink(marker, marker))
	err := b.populate(shared)
	if _, statErr := os.Stat(b.data.State("/srv/file")); !errors.Is(err, unix.ELOOP) || statErr == nil {
		t.Errorf("populate gave %v, and the file %v", err, statErr)
	}
}

func TestAnUnreadableMachineIDIsNotReplaced(t *testing.T) {
	etc := t.TempDir()
	testenv.Check(t, os.Symlink("/proc/self/mem", etc+"/machine-id"))
	err := ensureMachineID(etc)
	if _, linkErr := os.Readlink(etc + "/machine-id"); !errors.Is(err, unix.EIO) || linkErr != nil {
		t.Errorf("got %v, and the file %v", err, linkErr)
	}
}
