package flow

import (
	"errors"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/layout/adopted"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

var failedImage = deployment.Info{ID: 2, Image: "oci:my images:2", Digest: "sha256:2"}

// afterFailure runs the system in that place, and has seen failedImage fail.
func afterFailure(place string) *session {
	s := &session{node: &Node{Host: host.Running()}}
	s.Booted = s.Add(deployment.Info{ID: state.OldID}, place).Info.ID
	s.Blocks = []state.Block{{Info: failedImage, Reason: state.Checks, Quarantine: true}}
	return s
}

func TestAFailedImageIsRetriedByACommandThatWorksThere(t *testing.T) {
	for _, c := range []struct {
		place   string
		request Request
		want    string
	}{
		{state.OldPlace, Request{Image: failedImage.Image, adoptOptions: &adopted.Options{}}, "osupgrade adopt 'oci:my images:2' --retry"},
		{state.OldPlace, Request{adoptOptions: &adopted.Options{Share: []string{"/var/lib/my db"}}}, "osupgrade adopt 'oci:my images:2' --share '/var/lib/my db' --retry"},
		{"root-a", Request{Image: failedImage.Image}, "osupgrade upgrade 'oci:my images:2' --retry"},
		{"root-a", Request{Trigger: Tracked}, "osupgrade upgrade --retry"},
		{"root-a", Request{Trigger: Agent, Image: "pinned"}, "osupgrade upgrade --retry"},
	} {
		if err := checkRecords(afterFailure(c.place), failedImage, c.request); !errors.Is(err, fault.FailedBefore) || !strings.HasSuffix(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestTheOldSystemGetsNoRemedyThatItRefuses(t *testing.T) {
	findings := func() []api.Finding {
		return []api.Finding{finding.Fault("a", "", "osupgrade repair"), finding.Fault("b", "", "make room, or run osupgrade prune --keep 1")}
	}
	if got := usableRemedies(afterFailure(state.OldPlace), findings()); !strings.HasSuffix(got[0].Remedy, "osupgrade adopt IMAGE") || got[1].Remedy != "make room" {
		t.Errorf("the old system got %v", got)
	}
	if got := usableRemedies(afterFailure("root-a"), findings()); got[0].Remedy != "osupgrade repair" {
		t.Errorf("a node got %v", got)
	}
}

func TestDoctorClaimsNoSignatureForTheOldSystem(t *testing.T) {
	if got := checkTrust(&afterFailure(state.OldPlace).State, config.Default()); len(got) > 0 {
		t.Errorf("the old system got %v", got)
	}
}
