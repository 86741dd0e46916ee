package metrics

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func TestAlertRules(t *testing.T) {
	testenv.Run(t, "promtool", "test", "rules", "testdata/alerts_test.yaml")
}

func TestWhatIsHeldBackIsCounted(t *testing.T) {
	var e Exporter
	file := filepath.Join(t.TempDir(), "osupgrade.prom")
	testenv.Check(t, e.Configure(config.Metrics{Textfile: file}))
	testenv.Check(t, e.Set(Sample{HeldBack: 3, SetAside: 2}))
	content, err := os.ReadFile(file)
	if written := string(content); !strings.Contains(written, "\nosupgrade_held_back_paths 3\n") || !strings.Contains(written, "\nosupgrade_set_aside 2\n") {
		t.Errorf("%s%v", written, err)
	}
}

func TestTextFromAnImageStaysALabel(t *testing.T) {
	testenv.Need(t, "promtool")
	const hostile = "1\"} 1\nosupgrade_forged 1\n\xff"
	var e Exporter
	file := filepath.Join(t.TempDir(), "osupgrade.prom")
	testenv.Check(t, e.Configure(config.Metrics{Textfile: file}))
	status := reboot.Status{State: reboot.Waiting, Reason: reboot.ReasonLock, Version: hostile, Since: time.Unix(7, 0)}
	testenv.Check(t, e.Set(Sample{Status: status, For: strings.Repeat("é", 400) + hostile}))

	content, err := os.ReadFile(file)
	testenv.Check(t, err)
	written := string(content)
	if strings.Contains(written, "\nosupgrade_forged") || !strings.Contains(written, `osupgrade_waiting_since_timestamp_seconds{reason="lock"} 7`) {
		t.Error(written)
	}
	check := exec.Command("promtool", "check", "metrics")
	check.Stdin = strings.NewReader(written)
	if out, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}
