package lock

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestAReleasedLockThatAChildStillHoldsIsWaitedFor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	testenv.Check(t, os.WriteFile(path, nil, 0o600))
	first, err := Writer(t.Context(), path, 0)
	testenv.Check(t, err)
	child := exec.Command("sleep", "0.1")
	child.ExtraFiles = []*os.File{first.file}
	testenv.Check(t, errors.Join(child.Start(), first.Release()))

	second, err := Writer(t.Context(), path, 0)
	testenv.Check(t, errors.Join(err, child.Wait()))
	if _, err := Writer(t.Context(), path, 0); !errors.Is(err, fault.Later) {
		t.Errorf("a lock that is held was taken again: %v", err)
	}
	testenv.Check(t, second.Release())
}
