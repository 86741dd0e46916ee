package reboot

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const minutesPerDay = 24 * 60

// Window is a span of wall-clock time that recurs every week.
type Window struct {
	days       [7]bool // the days on which it opens, by time.Weekday
	start, end int     // minutes after midnight; an end before the start is on the next day
}

// Word processors and web pages turn a hyphen into a dash.
const rangeMark = `\s*(?:-|–|—|\.\.)\s*`

var (
	windowPattern = regexp.MustCompile(`^(\D*?)\s*(\d{1,2}):(\d\d)(?::00)?` + rangeMark + `(\d{1,2}):(\d\d)(?::00)?$`)
	rangePattern  = regexp.MustCompile(rangeMark)
)

// ParseWindow reads a window such as "Sat,Sun 23:00-02:00" or "Mon..Fri
// 2:00 - 4:00". The days are those on which it opens; with none it opens daily.
func ParseWindow(s string) (Window, error) {
	w, err := parseWindow(strings.Join(strings.Fields(s), " "))
	if err != nil {
		return Window{}, fmt.Errorf("window %q: %w", s, err)
	}
	return w, nil
}

func parseWindow(s string) (w Window, err error) {
	m := windowPattern.FindStringSubmatch(s)
	if m == nil {
		return w, errors.New(`write days and 24-hour times, as in "Sat,Sun 23:00-02:00"`)
	}
	if w.days, err = parseDays(m[1]); err != nil {
		return w, err
	}
	if w.start, err = parseClock(m[2], m[3]); err != nil {
		return w, err
	}
	if w.end, err = parseClock(m[4], m[5]); err != nil {
		return w, err
	}
	if w.start == minutesPerDay {
		return w, errors.New("it cannot open at 24:00: write 00:00 and the next day")
	}
	if w.start == w.end {
		return w, errors.New("it opens and closes at the same time: write 00:00-24:00 for a whole day")
	}
	return w, nil
}

func parseClock(hours, minutes string) (int, error) {
	// The pattern admits digits only.
	h, _ := strconv.Atoi(hours)
	m, _ := strconv.Atoi(minutes)
	if m > 59 || h*60+m > minutesPerDay {
		return 0, fmt.Errorf("%s:%s is not a time of day", hours, minutes)
	}
	return h*60 + m, nil
}

var everyDay = [7]bool{true, true, true, true, true, true, true}

func parseDays(s string) (days [7]bool, err error) {
	s = rangePattern.ReplaceAllString(strings.ToLower(s), "-")
	if s == "" || s == "daily" || s == "*" {
		return everyDay, nil
	}
	for item := range strings.FieldsSeq(strings.ReplaceAll(s, ",", " ")) {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		day, err := parseDay(from)
		if err != nil {
			return days, err
		}
		last, err := parseDay(to)
		if err != nil {
			return days, err
		}
		for ; day != last; day = (day + 1) % 7 {
			days[day] = true
		}
		days[last] = true
	}
	if days == [7]bool{} {
		return days, fmt.Errorf("%q names no day", s)
	}
	return days, nil
}

func parseDay(s string) (time.Weekday, error) {
	for day := range time.Weekday(7) {
		if len(s) >= 2 && strings.HasPrefix(strings.ToLower(day.String()), s) {
			return day, nil
		}
	}
	return 0, fmt.Errorf("%q is not a day: use Mon, Tue, Wed, Thu, Fri, Sat or Sun", s)
}

// String returns the window in its canonical spelling.
func (w Window) String() string {
	times := fmt.Sprintf("%02d:%02d-%02d:%02d", w.start/60, w.start%60, w.end/60, w.end%60)
	if w.days == everyDay {
		return times
	}
	var days []string
	for i := range time.Weekday(7) {
		if day := (time.Monday + i) % 7; w.days[day] {
			days = append(days, day.String()[:3])
		}
	}
	return strings.Join(days, ",") + " " + times
}

func (w Window) contains(t time.Time) bool {
	day, minute := t.Weekday(), t.Hour()*60+t.Minute()
	if w.start < w.end {
		return w.days[day] && w.start <= minute && minute < w.end
	}
	return w.days[day] && minute >= w.start || w.days[(day+6)%7] && minute < w.end
}

// Schedule says when a node may reboot. With no windows that is always.
//
// A window is open while the zone's wall clock reads a time inside it. An hour
// that a clock change repeats is open twice, and one that it skips is not open.
type Schedule struct {
	Windows []Window
	// Zone is UTC if nil. The machine's own zone is never used, since an
	// upgrade can change it.
	Zone *time.Location
}

func (s Schedule) zone() *time.Location {
	if s.Zone == nil {
		return time.UTC
	}
	return s.Zone
}

// Open reports whether t lies in a window.
func (s Schedule) Open(t time.Time) bool {
	t = t.In(s.zone())
	return len(s.Windows) == 0 || slices.ContainsFunc(s.Windows, func(w Window) bool { return w.contains(t) })
}

// Next returns the first instant from t on that lies in a window, in the
// schedule's zone. It is the zero time only for windows that were not parsed.
func (s Schedule) Next(t time.Time) time.Time {
	// Stepping minute by minute needs no special case for daylight saving. A clock change can skip one week's window
	// but not the next, so 15 days are enough.
	for limit := t.Add(15 * 24 * time.Hour); t.Before(limit); t = t.Truncate(time.Minute).Add(time.Minute) {
		if s.Open(t) {
			return t.In(s.zone())
		}
	}
	return time.Time{}
}
