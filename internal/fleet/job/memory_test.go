package job

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"syscall"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestFormat1MemoryOpensWhole(t *testing.T) {
	m, err := loadMemory("testdata/format-1")
	testenv.Check(t, err)
	want := entry{
		ID: "plan/os/a", Image: "registry.example/os", Tag: "2", Time: time.Date(2026, time.January, 2, 12, 0, 0, 0, time.UTC),
		Name: "registry.example/os:2", Resolved: "sha256:aa", Deployment: 2, Digest: "sha256:bb", Retried: true,
	}
	got := m.recall(Request{ID: want.ID, Image: want.Image, Tag: want.Tag})
	// The program that wrote this member reads it again after a fallback.
	var verdict map[string]any
	testenv.Check(t, json.Unmarshal(got.Rest["verdict"], &verdict))
	wantVerdict := map[string]any{"exit": 3.0, "reason": "iso-image", "message": "an ISO", "booted": 1.0, "allowDowngrade": true, "allowIdChange": true}
	if want.Rest = got.Rest; !reflect.DeepEqual(got, want) || len(got.Rest) != 1 || !maps.Equal(verdict, wantVerdict) {
		t.Errorf("got %+v with the refusal %+v", got, verdict)
	}
}

func TestUnreadableMemoryIsNotStartedAnew(t *testing.T) {
	dir := t.TempDir()
	// A link to itself cannot be read, even by root, and yet can be replaced.
	testenv.Check(t, os.Symlink(memoryFile, filepath.Join(dir, memoryFile)))
	if m, err := loadMemory(dir); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("got %+v, %v", m, err)
	}
}
