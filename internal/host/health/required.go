package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/state"
)

// Requirements is what a trial would be held to, in words for a person.
type Requirements struct {
	// ByDuty has what is required, under the name of each duty.
	ByDuty map[string][]string
	// Excused has the lines that health.ignore matches.
	Excused []string
	// Unmatched has the entries of health.ignore that match no line. They may be mistyped.
	Unmatched []string
}

// Required applies the node's health.ignore to an arming.
func Required(arming state.Arming) (Requirements, error) {
	c, err := nodeConfig()
	return requirements(arming, c.Health.Ignore), err
}

func requirements(arming state.Arming, ignore []string) Requirements {
	r := Requirements{ByDuty: map[string][]string{}, Unmatched: slices.Clone(ignore)}
	for duty, notes := range arming.Duties {
		for _, note := range notes {
			m := Miss{Line: note.Line, alsoExcusedBy: strings.Fields(note.Facts[serviceFact])}
			r.Unmatched = slices.DeleteFunc(r.Unmatched, func(entry string) bool { return m.isExcused([]string{entry}) })
			if m.isExcused(ignore) {
				r.Excused = append(r.Excused, note.Line)
			} else if item := describe(note); !slices.Contains(r.ByDuty[duty], item) {
				r.ByDuty[duty] = append(r.ByDuty[duty], item)
			}
		}
	}
	slices.Sort(r.Excused)
	r.Excused = slices.Compact(r.Excused)
	return r
}

// describe gives a note's line, with the service and the directory that the line does not show.
func describe(note state.Note) string {
	switch service, dir := note.Facts[serviceFact], note.Facts[dirFact]; {
	case dir != "":
		return fmt.Sprintf("%s (%s of %s)", note.Line, dir, service)
	case service != "":
		return fmt.Sprintf("%s (%s)", note.Line, service)
	default:
		return note.Line
	}
}
