package secureboot

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/base/version"
)

// component is a line of a program's .sbat section, or of an SBAT level. Its generation increases with each
// security fix that revokes older builds.
type component struct {
	name       string
	generation int
	version    string
}

func parseComponents(csv []byte) (list []component) {
	const maxLines, versionField = 64, 4
	for line := range strings.Lines(unix.ByteSliceToString(csv)) {
		fields := append(strings.Split(strings.TrimSpace(line), ","), make([]string, versionField)...)
		if generation, err := strconv.Atoi(fields[1]); err == nil && len(list) < maxLines {
			list = append(list, component{fields[0], generation, fields[versionField]})
		}
	}
	return list
}

// meets fails if the level revokes the program.
func (p *Program) meets(level []component) error {
	for _, least := range level {
		for _, own := range p.sbat {
			if own.name == least.name && own.generation < least.generation {
				return fmt.Errorf("demands generation %d of %s, and it has %d", least.generation, text.Line(own.name), own.generation)
			}
		}
	}
	return nil
}

// ownLevel is the SBAT level that a shim writes permanently to the firmware when it first starts.
func (p *Program) ownLevel() []component {
	// A format number, and then offsets from its end: of this level, and of a stricter one on request.
	section := p.Section(".sbatlevel")
	if len(section) < 12 || int(le.Uint32(section[4:])) > len(section)-4 {
		return nil
	}
	return parseComponents(section[4+le.Uint32(section[4:]):])
}

// vendor is the line of the distribution that built the program.
func (p *Program) vendor() component {
	found := component{version: "of an unknown version"}
	for _, c := range p.sbat {
		// A distribution adds its line after those of the ones that it derives from.
		if strings.Contains(c.name, ".") && !strings.HasSuffix(c.name, ".peimage") {
			found = c
		}
	}
	return found
}

// Version is that of the distribution's package, made safe for a terminal.
func (p *Program) Version() string { return text.Line(text.Clip(p.vendor().version, 40)) }

// Compare orders two builds of one program: by generation, by version, and then by their
// signatures, since a shim is signed again when a certificate is replaced.
func Compare(a, b *Program) int {
	switch {
	case a.meets(b.sbat) != nil || len(a.sbat) == 0 && len(b.sbat) > 0:
		return -1
	case b.meets(a.sbat) != nil || len(b.sbat) == 0 && len(a.sbat) > 0:
		return 1
	}
	x, y := a.vendor(), b.vendor()
	if x.name != y.name { // another distribution counts its revisions in its own way
		x.version, _, _ = strings.Cut(x.version, "-")
		y.version, _, _ = strings.Cut(y.version, "-")
	}
	return cmp.Or(version.Compare(x.version, y.version), a.lastSigner().Compare(b.lastSigner()), cmp.Compare(len(a.chains), len(b.chains)))
}

// lastSigner returns the start of validity of the newest signing certificate.
func (p *Program) lastSigner() time.Time {
	times := []time.Time{{}}
	for _, chain := range p.chains {
		times = append(times, chain[0].NotBefore)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}
