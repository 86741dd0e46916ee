package health

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/state"
)

// Duty is one kind of thing that a node does, and must still do after an upgrade.
type Duty interface {
	// Name is the duty's key in state.Arming.Duties, and the name of its health check.
	Name() string
	// Note lists what works now. It leaves out what is broken, so the trial does not require that. It must
	// change nothing, and any user may call it through doctor. An error stops the arming.
	Note(context.Context) ([]state.Note, error)
	// Missing lists what was noted and does not work now. It is called every few seconds, once the
	// default target is reached and the earlier checks pass. If before.Duties lacks the duty's name,
	// nothing could be noted: an older release armed the trial, or it was armed offline.
	//
	// An error means that it cannot tell. That is retried, and at health.timeout counts
	// against the image, unless it is a *Failure with a Reason.
	Missing(ctx context.Context, before state.Arming) ([]Miss, error)
}

// EarlyDuty is a Duty that does not depend on the services. It is checked during the seconds that a trial
// waits for those to become steady anyway, so it does not delay the confirmation.
type EarlyDuty interface {
	Duty
	CheckEarly()
}

// Miss is something that the node did before, and does not do now.
type Miss struct {
	// Line is the line of the note that was missed. Adding it to health.ignore excuses the miss.
	Line string
	// Problem is a sentence for a person, such as "nothing listens on port 80".
	Problem string
	// Final is set if nothing will try again, so there is no point in waiting for health.timeout.
	Final bool
	// Unit, if set, has its last log lines saved in the history.
	Unit string

	// strandsData is set if the service has data that the new system does not use.
	strandsData bool
	// alsoExcusedBy has the unit's aliases, or the service that held a port or a directory.
	alsoExcusedBy []string
}

func (m Miss) isExcused(patterns []string) bool {
	return m.Line != "" && slices.ContainsFunc(append([]string{m.Line}, m.alsoExcusedBy...), func(line string) bool { return Excused(line, patterns) })
}

var notInLine = regexp.MustCompile(`[^\w.:-]+`)

// Line names a note: Line("pod", "kube-system", "etcd") is "pod:kube-system:etcd". It uses only the characters
// of a unit name, since older releases refuse any other in health.ignore.
func Line(kind string, parts ...string) string {
	for _, part := range parts {
		kind += ":" + strings.Trim(notInLine.ReplaceAllString(part, "-"), "-")
	}
	return kind
}

// Excused reports whether one of the patterns of health.ignore matches the line.
func Excused(line string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		// In a unit's name a backslash stands for itself.
		match, _ := path.Match(strings.ReplaceAll(pattern, `\`, `\\`), line)
		// The configuration adds no suffix to a name with a colon, but a service may have such a name.
		return match || pattern+".service" == line
	})
}

// NoteDuties adds the duties' notes to an arming.
func NoteDuties(ctx context.Context, arming *state.Arming, duties ...Duty) error {
	for _, duty := range duties {
		notes, err := duty.Note(ctx)
		if err != nil {
			return fmt.Errorf("note what the check %s requires: %w", duty.Name(), err)
		}
		if arming.Duties == nil {
			arming.Duties = map[string][]state.Note{}
		}
		arming.Duties[duty.Name()] = notes
	}
	return nil
}

// CheckOf makes the health check of a duty. Each round calls load, since somebody may fix the
// configuration meanwhile.
func CheckOf(duty Duty, before state.Arming, load func() (config.Config, error)) Check {
	return Check{Name: duty.Name(), Run: func(ctx context.Context) error {
		c, err := load()
		if err != nil {
			return err
		}
		misses, err := duty.Missing(ctx, before)
		if err != nil {
			return err
		}
		return failureOfMisses(slices.DeleteFunc(misses, func(m Miss) bool { return m.isExcused(c.Health.Ignore) }))
	}}
}

func nodeConfig() (config.Config, error) { return config.Load(config.Source{}) }

// failureOfMisses gives nil if there are none.
func failureOfMisses(misses []Miss) error {
	if len(misses) == 0 {
		return nil
	}
	var f Failure
	var problems []string
	for _, m := range misses {
		problems = append(problems, m.Problem)
		f.Final = f.Final || m.Final
		f.StrandsData = f.StrandsData || m.strandsData
		if m.Line != "" && !slices.Contains(f.Lines, m.Line) {
			f.Lines = append(f.Lines, m.Line)
		}
		if m.Unit != "" {
			f.Units = append(f.Units, m.Unit)
		}
	}
	f.Output = strings.Join(problems, "; ")
	return &f
}
