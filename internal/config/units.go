package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

const sizeUnits = "KMGT"

// go-units alone would refuse Kubernetes' 10Mi, and accept 1e3 and 0x10p0.
var sizePattern = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?) ?(?:([KMGT])I?)?B?$`)

// ParseSize reads a number of bytes such as 16G, 1.5 GiB or 500MB. Every unit
// is a power of 1024.
func ParseSize(s string) (int64, error) {
	m := sizePattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(s)))
	if m == nil {
		return 0, fmt.Errorf("%q is not a size such as 500M or 16G", s)
	}
	// go-units computes in floating point, which would round a long count of bytes.
	if n, err := strconv.ParseInt(m[0], 10, 64); err == nil {
		return n, nil
	}
	switch size, err := units.RAMInBytes(m[1] + m[2]); {
	case err != nil || size < 0 || size == math.MaxInt64:
		return 0, fmt.Errorf("the size %q is too large", s)
	case size == 0 && strings.Trim(m[1], "0.") != "":
		return 0, fmt.Errorf("the size %q is less than a byte: add a unit, as in 0.5M", s)
	default:
		return size, nil
	}
}

func formatSize(n int64) string {
	unit := ""
	for i := 0; n != 0 && n%1024 == 0 && i < len(sizeUnits); i++ {
		n, unit = n/1024, sizeUnits[i:i+1]
	}
	return strconv.FormatInt(n, 10) + unit
}

var spanPattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([a-z]+) *`)

// parseDuration reads Go's spelling and systemd's: 1h30m, "1h 30min", 2d.
func parseDuration(s string) (time.Duration, error) {
	if s == "0" {
		return 0, nil
	}
	var total float64
	for rest := strings.ToLower(s); ; {
		m := spanPattern.FindStringSubmatch(rest)
		if m == nil || durationUnits[m[2]] == 0 {
			return 0, fmt.Errorf("%q is not a duration such as 90s, 10m, 1h30m or 1d", s)
		}
		// On overflow this is infinite, which the limit catches.
		n, _ := strconv.ParseFloat(m[1], 64)
		if total += n * float64(durationUnits[m[2]]); total > float64(366*day) {
			return 0, fmt.Errorf("%q is more than a year", s)
		}
		if rest = rest[len(m[0]):]; rest == "" {
			return time.Duration(math.Round(total/float64(time.Millisecond))) * time.Millisecond, nil
		}
	}
}

const day = 24 * time.Hour

var durationUnits = map[string]time.Duration{
	"ms": time.Millisecond,
	"s":  time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// formatDuration leaves out the zeros at the end of Go's spelling: 1h, not 1h0m0s.
func formatDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
