package state

import (
	"testing"

	"github.com/osupgrade/osupgrade/internal/store/deployment"
)

func TestARefusalForIDsHoldsNoLonger(t *testing.T) {
	for reason, holds := range map[string]bool{IDChange: false, "downgrade": true} {
		s, info := new(State), deployment.Info{Digest: "sha256:a"}
		s.Refuse(info, reason, "no")
		if err := s.Refused(info); (err != nil) != holds {
			t.Errorf("%s: %v", reason, err)
		}
	}
}

func TestOnlyTheThirdTrialWithNoVerdictBlamesTheImage(t *testing.T) {
	m := installed(t)
	for i, want := range []Reason{NoVerdict, NoVerdict, Checks, NoVerdict} {
		m.Unblock(image("b")) // as each staging does
		d := m.arm("b").boot().Current()
		m.Fail(d, Failure{Reason: NoVerdict})
		if err := m.boot().Blocked(image("b"), true); d.Failure.Reason != want || (err != nil) != (want == Checks) {
			t.Fatalf("trial %d ended as %s, and the next gets %v", i+1, d.Failure.Reason, err)
		}
	}
}
