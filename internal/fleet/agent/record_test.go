package agent

import (
	"reflect"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func TestFormat1RecordOpensWhole(t *testing.T) {
	noon := time.Date(2026, time.January, 2, 12, 0, 0, 0, time.UTC)
	want := file{
		Format: 1,
		Turn: &turn{
			Phase: releasing, Deployment: 2, Version: "1.5.0", Digest: "sha256:aa", ConfigDigest: "sha256:bb", Began: noon,
			BootID: "boot-1", Tracked: "sha256:cc", ConfigFile: "/etc/other.yaml", Coordinator: config.CoordinatorKubernetes,
			Granted: noon.Add(5 * time.Minute), Armed: true, Outcome: reboot.Cancelled, Again: true,
			Setback: &setback{Count: 1, Until: noon.Add(time.Hour), Why: "a pod stayed"},
		},
		Requested: &turn{Phase: queued, Began: noon, BootID: "boot-1"},
	}
	if got, err := record.Load[file]("testdata/format-1/agent.json"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %+v: %v", got.Turn, got.Requested, err)
	}
}
