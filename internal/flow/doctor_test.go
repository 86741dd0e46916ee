package flow_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// realEtc names /etc as the files of a running system do.
type realEtc struct{ host.Files }

func (realEtc) Etc() string { return host.Running().Files.Etc() }

func TestDoctorChecksTheSettingsOfARunningNode(t *testing.T) {
	m := testmachine.New(testmachine.NewWorld(t, "1"))
	m.Node.Host.Files = realEtc{m.Node.Host.Files}
	m.Config.AuthFile = filepath.Join(t.TempDir(), "lost.json")
	findings, err := m.Node.Doctor(t.Context())
	testenv.Check(t, err)
	for check, want := range map[string]api.Level{"config": api.Fault, "trust": api.Warning} {
		if !slices.ContainsFunc(findings, func(f api.Finding) bool { return f.Check == check && f.Level == want }) {
			t.Errorf("the check %s has no finding of level %s: %v", check, want, findings)
		}
	}
}
