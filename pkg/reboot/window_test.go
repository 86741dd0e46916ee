package reboot

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestWindowSpellings(t *testing.T) {
	for want, spellings := range map[string][]string{
		"Sat,Sun 23:00-02:00": {
			"sat, sun 23:00-2:00", "Saturday,Sunday 23:00 - 02:00", "Sat-Sun 23:00–02:00", "Sat..Sun 23:00..02:00",
			" SUN  SAT\t23:00:00-02:00:00 ", "Sa - Su 23:00-02:00",
		},
		"Mon,Fri,Sat,Sun 00:00-24:00": {"Fri-Mon 0:00-24:00"},
		"Tue,Thu 22:30-00:00":         {"Tues,Thurs 22:30-0:00"},
		"02:00-04:00":                 {"2:00-4:00", "daily 2:00-4:00", "Mon..Sun 02:00-04:00"},
	} {
		for _, s := range append(spellings, want) {
			if w, err := ParseWindow(s); err != nil || w.String() != want {
				t.Errorf("%q: got %v, %v; want %s", s, w, err, want)
			}
		}
	}
	for _, s := range []string{"", "Sat", "Sat 2-4", "S 1:00-2:00", "Sat- 1:00-2:00", ", 1:00-2:00", "Sonntag 1:00-2:00", "1:00-1:00", "24:00-1:00", "1:60-3:00", "1:00-24:01", "11:00pm-2:00am"} {
		if w, err := ParseWindow(s); err == nil {
			t.Errorf("%q: accepted as %v", s, w)
		}
	}
}

func schedule(t *testing.T, zone, window string) Schedule {
	t.Helper()
	location, err := time.LoadLocation(zone)
	testenv.Check(t, err)
	w, err := ParseWindow(window)
	testenv.Check(t, err)
	return Schedule{Windows: []Window{w}, Zone: location}
}

func TestNextWindow(t *testing.T) {
	for _, c := range []struct{ name, window, now, want string }{
		{"before it", "Sat 23:00-02:00", "2026-01-03T21:59:59Z", "2026-01-03T23:00:00+01:00"},
		{"past midnight", "Sat 23:00-02:00", "2026-01-04T00:59:59Z", "2026-01-04T01:59:59+01:00"},
		{"as it closes", "Sat 23:00-02:00", "2026-01-04T01:00:00Z", "2026-01-10T23:00:00+01:00"},
		{"the morning of its own day", "Sat 23:00-02:00", "2026-01-03T00:30:00Z", "2026-01-03T23:00:00+01:00"},
		{"its start is skipped", "Sun 02:30-04:00", "2026-03-29T00:00:00Z", "2026-03-29T03:00:00+02:00"},
		{"all of it is skipped", "Sun 02:00-03:00", "2026-03-22T02:00:00Z", "2026-04-05T02:00:00+02:00"},
		{"it is repeated", "Sun 02:00-02:30", "2026-10-25T00:30:00Z", "2026-10-25T02:00:00+01:00"},
	} {
		now, err := time.Parse(time.RFC3339, c.now)
		testenv.Check(t, err)
		if got := schedule(t, "Europe/Berlin", c.window).Next(now).Format(time.RFC3339); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
	if !(Schedule{}).Open(time.Now()) {
		t.Error("no windows must mean always")
	}
}

// In a week with no clock change a window opens when it says, for as long as it says.
func TestWindowsKeepTheirLength(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		zone := []string{"UTC", "Asia/Kathmandu", "America/St_Johns", "Pacific/Kiritimati"}[random.IntN(4)]
		day, start, length := random.IntN(7), random.IntN(minutesPerDay), 1+random.IntN(minutesPerDay-1)
		end := (start + length) % minutesPerDay
		s := schedule(t, zone, fmt.Sprintf("%v %d:%02d-%d:%02d", time.Weekday(day), start/60, start%60, end/60, end%60))
		opens := time.Date(2026, time.June, 7+day, 0, start, 0, 0, s.Zone)
		closes := opens.Add(time.Duration(length) * time.Minute)
		if s.Open(opens.Add(-time.Second)) || !s.Open(opens) || !s.Open(closes.Add(-time.Second)) || !s.Next(closes).Equal(opens.AddDate(0, 0, 7)) {
			t.Fatalf("%v in %s is not open from %v to %v alone", s.Windows, zone, opens, closes)
		}
	}
}

func FuzzParseWindow(f *testing.F) {
	f.Add("sat, sun 23:00 - 2:00")
	f.Add("Mon..Fri 0:00-24:00")
	f.Fuzz(func(t *testing.T, s string) {
		w, err := ParseWindow(s)
		if err != nil {
			return
		}
		if again, err := ParseWindow(w.String()); err != nil || again != w {
			t.Fatalf("%q prints as %q, which reads as %v, %v", s, w, again, err)
		}
		if (Schedule{Windows: []Window{w}}).Next(time.Unix(0, 0)).IsZero() {
			t.Fatalf("%q never opens", s)
		}
	})
}
