// Package platform names a processor as OCI images do.
package platform

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/klauspost/cpuid/v2"
	"golang.org/x/sys/cpu"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// Platform is an architecture as Go names it, and a variant such as v2, which may be empty.
type Platform struct{ Arch, Variant string }

var (
	pattern   = regexp.MustCompile(`^(?:linux/)?(amd64|arm64)(?:/(v\d(?:\.\d)?))?$`)
	spellings = strings.NewReplacer("x86_64", "amd64", "x86-64", "amd64", "aarch64", "arm64")
)

// Parse accepts arm64, aarch64, linux/amd64/v2 and the like. An empty string means the architecture of this
// program.
func Parse(text string) (Platform, error) {
	m := pattern.FindStringSubmatch(spellings.Replace(strings.ToLower(cmp.Or(text, runtime.GOARCH))))
	if m == nil {
		return Platform{}, fault.Usage.Errorf(reason.Usage, "the architecture is %q, and must be amd64 or arm64, with an optional variant as in amd64/v2", text)
	}
	return Platform{m[1], m[2]}, nil
}

// Level ranks the variants of one architecture. It is 0 for the baseline variant, and for an unknown one.
func Level(variant string) float64 {
	level, _ := strconv.ParseFloat(strings.TrimPrefix(variant, "v"), 64)
	if level > 1 && level < 100 && level != 8 {
		return level
	}
	return 0
}

// Higher returns the variant that needs the newer processor.
func Higher(a, b string) string {
	if Level(b) > Level(a) {
		return b
	}
	return a
}

// Host returns this machine's platform, with the highest variant that its processor supports.
func Host() Platform {
	if runtime.GOARCH == "amd64" {
		return Platform{"amd64", fmt.Sprint("v", max(cpuid.CPU.X64Level(), 1))}
	}
	// Linux does not report the Arm version, so detect each version by a feature that it made mandatory.
	variant := "v8"
	for _, step := range []struct {
		variant string
		has     bool
	}{{"v8.1", cpu.ARM64.HasATOMICS}, {"v8.2", cpu.ARM64.HasDCPOP}, {"v8.3", cpu.ARM64.HasJSCVT}, {"v8.4", cpu.ARM64.HasDIT}, {"v9", cpu.ARM64.HasSVE2}} {
		if !step.has {
			break
		}
		variant = step.variant
	}
	return Platform{runtime.GOARCH, variant}
}
