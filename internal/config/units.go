package config

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const sizeUnits = "KMGT"

var sizePattern = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?) ?(?:([KMGT])I?)?B?$`)

// ParseSize reads a number of bytes such as 16G, 1.5 GiB or 500MB. Every unit
// is a power of 1024.
func ParseSize(s string) (int64, error) {
	m := sizePattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(s)))
	if m == nil {
		return 0, fmt.Errorf("%q is not a size such as 500M or 16G", s)
	}
	n, _ := new(big.Rat).SetString(m[1])
	if m[2] != "" {
		n.Mul(n, big.NewRat(1<<(10*(strings.Index(sizeUnits, m[2])+1)), 1))
	}
	size := new(big.Int).Quo(n.Num(), n.Denom())
	if !size.IsInt64() {
		return 0, fmt.Errorf("the size %q is too large", s)
	}
	if size.Sign() == 0 && n.Sign() != 0 {
		return 0, fmt.Errorf("the size %q is less than a byte: add a unit, as in 0.5M", s)
	}
	return size.Int64(), nil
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
		if m == nil || durationUnit(m[2]) == 0 {
			return 0, fmt.Errorf("%q is not a duration such as 90s, 10m, 1h30m or 1d", s)
		}
		// On overflow this is infinite, which the limit catches.
		n, _ := strconv.ParseFloat(m[1], 64)
		if total += n * float64(durationUnit(m[2])); total > float64(366*24*time.Hour) {
			return 0, fmt.Errorf("%q is more than a year", s)
		}
		if rest = rest[len(m[0]):]; rest == "" {
			return time.Duration(math.Round(total/float64(time.Millisecond))) * time.Millisecond, nil
		}
	}
}

func durationUnit(name string) time.Duration {
	switch name {
	case "ms":
		return time.Millisecond
	case "s", "sec", "second", "seconds":
		return time.Second
	case "m", "min", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	case "w", "week", "weeks":
		return 7 * 24 * time.Hour
	}
	return 0
}

func formatDuration(d time.Duration) string {
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}
