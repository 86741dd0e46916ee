package adopted

import (
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

func TestADirectoryKeepsItsReserve(t *testing.T) {
	root := testenv.Filesystem(t, "ext4", 512<<20)
	parts := (&Layout{RootDir: root, BootDir: root + "/boot"}).Parts(true)
	s := parts.Store
	draft, err := s.Create(t.Context(), 2, state.OldPlace, nil)
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(draft.Root+"/large", make([]byte, 100<<20), 0o644))
	testenv.Check(t, draft.Commit(func() error { return nil }))

	// About 340 MiB are free, of which 256 are the reserve.
	image := footprint.Files{{Path: "large", Type: fileindex.File, Size: 150 << 20}}
	if parts.Space.Fit(image, []string{draft.Place}) == nil {
		t.Error("the image may take the reserve")
	}
	testenv.Check(t, parts.Space.Fit(image, nil))
	testenv.Check(t, os.Link(draft.Root+"/large", root+"/another name"))
	if parts.Space.Fit(image, nil) == nil {
		t.Error("a file that stays under another name counts as freed")
	}
	if s.Remove(t.Context(), state.OldPlace) == nil {
		t.Error("the old system can be removed")
	}
}
