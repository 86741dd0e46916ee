package health

import (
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
