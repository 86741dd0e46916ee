package flow_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestAHooksOutputIsInNoReportAndNoPublicRecord(t *testing.T) {
	n := newHookedNode(t)
	n.write("pre-arm-a", "echo password=secret; exit 1")
	n.World.Tag, n.Config.Reboot.Coordinator = "2", config.CoordinatorNone
	// A report is what goes to the Node, its Events, the metrics and status.
	var told string
	service := n.Agent()
	service.Node.Host.Hooks = n.Node.Host.Hooks
	service.Show = func(r agent.Report) { told += r.Message + "\n" }
	for range 3 {
		n.World.Now = n.World.Now.Add(time.Hour)
		n.Step(t.Context())
	}
	if !strings.Contains(told, "pre-arm.d/a") || strings.Contains(told, "secret") {
		t.Errorf("the agent reported:\n%s", told)
	}

	n.write("pre-arm-a", "")
	n.write("first-boot-a", "echo token=secret; exit 1")
	testenv.Check(t, n.upgrade("2"))
	if err := n.boot(t.Context()); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("the trial gave %v", err)
	}
	testenv.Check(t, filepath.WalkDir(n.Records(), func(path string, _ fs.DirEntry, _ error) error {
		info, err := os.Stat(path)
		if content, _ := os.ReadFile(path); err == nil && info.Mode()&0o044 != 0 && strings.Contains(string(content), "secret") {
			t.Errorf("any user can read it in %s", path)
		}
		return err
	}))
	if f := n.failures(); len(f) != 2 || f[0].Output != "password=secret" || f[1].Output != "token=secret" {
		t.Errorf("root's history has %+v", f)
	}
}
