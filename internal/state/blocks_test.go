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
