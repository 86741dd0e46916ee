package flow_test

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testmachine"
)

// A key is enrolled during a reboot. The refusal is as an earlier release stored it.
func TestTheAgentTriesAgainOnceAKeyMayBeEnrolled(t *testing.T) {
	for reason, again := range map[string]bool{"secure-boot": true, "no-disk-driver": true, "iso-image": false} {
		m := testmachine.New(testmachine.NewWorld(t, "1"))
		request := flow.Request{Trigger: flow.Agent, Image: m.World.Image("2"), StageOnly: true}
		_, err := m.Node.Upgrade(t.Context(), request)
		testenv.Check(t, err)
		info := loadRecords(t, m)["deployments"].([]any)[0].(map[string]any)["info"]
		_, err = m.Node.Rollback(t.Context(), 0)
		testenv.Check(t, err)

		records := loadRecords(t, m)
		delete(records, "paused")
		records["refusals"] = []any{map[string]any{"info": info, "reason": reason, "message": "no"}}
		data, err := json.Marshal(records)
		testenv.Check(t, err)
		testenv.Check(t, os.WriteFile(m.Records()+"/state.json", data, 0o644))
		m.Boot()
		r, err := m.Node.Upgrade(t.Context(), request)
		if _, got := fault.Of(err); again && (err != nil || r.Reason != "staged") || !again && string(got) != reason {
			t.Errorf("after %s: %+v, %v", reason, r, err)
		}
	}
}

func loadRecords(t *testing.T, m *testmachine.Machine) (records map[string]any) {
	data, err := os.ReadFile(m.Records() + "/state.json")
	testenv.Check(t, err)
	testenv.Check(t, json.Unmarshal(data, &records))
	return records
}
