package flow_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// captureLog gives a function that reports whether one line of the log has all the phrases.
func captureLog(t *testing.T) (logged func(phrases ...string) bool) {
	hook := test.NewGlobal()
	t.Cleanup(func() { logrus.StandardLogger().ReplaceHooks(logrus.LevelHooks{}) })
	return func(phrases ...string) bool {
		return slices.ContainsFunc(hook.AllEntries(), func(e *logrus.Entry) bool {
			return !slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(e.Message, p) })
		})
	}
}

func TestTheAgentsStagingShowsInStatusAndInTheLog(t *testing.T) {
	m, logged := testmachine.New(testmachine.NewWorld(t, "2")), captureLog(t)
	var steps []api.StagingStep
	m.Hook = func() {
		if s := m.Status().Staging; s != nil && s.Total == 0 {
			steps = append(steps, s.Step)
		}
	}
	r, err := m.Command().Node.Upgrade(t.Context(), flow.Request{Trigger: flow.Agent, Image: m.World.Image("2"), StageOnly: true})
	testenv.Check(t, err)
	if !slices.Contains(steps, api.StepFlushing) || m.Status().Staging != nil {
		t.Errorf("status showed %v, and then %+v", steps, m.Status().Staging)
	}
	if !logged(r.Digest, "fetched ") {
		t.Error("the log does not say what was fetched")
	}
}
