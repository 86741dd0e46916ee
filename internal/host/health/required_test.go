package health

import (
	"reflect"
	"testing"

	"github.com/osupgrade/osupgrade/internal/state"
)

func TestARequirementNamesItsServiceAndItsDirectory(t *testing.T) {
	for want, note := range map[string]state.Note{
		"srv.mount":               {Line: "srv.mount"},
		"port:8080 (web.service)": {Line: "port:8080", Facts: map[string]string{serviceFact: "web.service"}},
		"data:var-lib-shop-1 (/var/lib/shop/1 of shop.service)": {
			Line: Line("data", "/var/lib/shop/1"), Facts: map[string]string{serviceFact: "shop.service", dirFact: "/var/lib/shop/1"},
		},
	} {
		if got := describe(note); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnEntryThatExcusesNothingIsReported(t *testing.T) {
	port := func(number, service string) state.Note {
		return state.Note{Line: Line("port", number), Facts: map[string]string{serviceFact: service}}
	}
	arming := state.Arming{Duties: map[string][]state.Note{portsDuty: {port("22", "ssh.service"), port("80", "web.service"), port("5432", "db.service")}}}
	got := requirements(arming, []string{"prot:22", "port:80", "db.service", "port:2"})
	want := Requirements{
		ByDuty:  map[string][]string{portsDuty: {"port:22 (ssh.service)"}},
		Excused: []string{"port:5432", "port:80"}, Unmatched: []string{"prot:22", "port:2"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
