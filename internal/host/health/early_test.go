package health

import (
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/state"
)

type namedDuty struct {
	Duty
	name string
}

func (d namedDuty) Name() string { return d.name }

type earlyDuty struct{ namedDuty }

func (earlyDuty) CheckEarly() {}

func TestAnEarlyDutyIsCheckedBeforeTheWaitForServices(t *testing.T) {
	want := []string{"default-target", "early", servicesDuty, "late"}
	var got []string
	for _, check := range ForTrial(&state.Deployment{}, namedDuty{name: "late"}, earlyDuty{namedDuty{name: "early"}}) {
		if slices.Contains(want, check.Name) {
			got = append(got, check.Name)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the order is %q, want %q", got, want)
	}
}
