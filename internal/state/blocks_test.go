package state

import (
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

func TestARefusalForIDsHoldsNoLonger(t *testing.T) {
	for code, holds := range map[reason.Code]bool{"id-change": false, "downgrade": true} {
		s, info := new(State), deployment.Info{Digest: "sha256:a"}
		s.Refuse(info, "", code, "no")
		if err := s.Refused(info, ""); (err != nil) != holds {
			t.Errorf("%s: %v", code, err)
		}
	}
}

func TestARefusalEndsWhenTheNodeMayHaveChanged(t *testing.T) {
	info := deployment.Info{Digest: "sha256:a"}
	for code, lasts := range map[reason.Code]bool{"secure-boot": false, "no-disk-driver": false, "bad-digest": false, "iso-image": true} {
		refused := State{BootID: "first", Now: time.Now()}
		refused.Refuse(info, "keys", code, "no")
		rebooted, later := refused, refused
		rebooted.BootID, later.Now = "second", refused.Now.Add(25*time.Hour)
		if refused.Refused(info, "keys") == nil {
			t.Errorf("%s is not remembered", code)
		}
		for change, err := range map[string]error{
			"a reboot": rebooted.Refused(info, "keys"), "a day": later.Refused(info, "keys"), "a new key": refused.Refused(info, "more keys"),
		} {
			if (err != nil) != lasts {
				t.Errorf("%s, after %s: %v", code, change, err)
			}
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

func TestADigestAloneRepeatsOnlyWhatNoSettingCanLift(t *testing.T) {
	for code, want := range map[reason.Code][2]bool{
		reason.ISOImage: {true, true}, reason.Downgrade: {true, false}, reason.BadKernelArg: {}, reason.NoDiskDriver: {},
	} {
		s := new(State)
		s.Refuse(deployment.Info{Digest: "sha256:a", Resolved: "sha256:index", Parent: 1}, "", code, "no")
		if got := [2]bool{s.RefusedDigest("sha256:index", 1, false) != nil, s.RefusedDigest("sha256:index", 1, true) != nil}; got != want {
			t.Errorf("%s: without and with --allow-downgrade it is repeated %v, want %v", code, got, want)
		}
		if s.RefusedDigest("sha256:other", 1, false) != nil || s.RefusedDigest("sha256:index", 2, false) != nil {
			t.Errorf("%s is repeated for another image or another parent", code)
		}
	}
}
