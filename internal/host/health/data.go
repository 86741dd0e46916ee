package health

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/state"
)

const dirFact, timeFact = "dir", "time"

func dataNote(service, dir string) state.Note {
	return state.Note{Line: Line("data", dir), Facts: map[string]string{dirFact: dir, serviceFact: service, timeFact: time.Now().UTC().Format(time.RFC3339Nano)}}
}

func noteData(us *units, steady []string) (notes []state.Note, _ error) {
	for _, name := range steady {
		for _, dir := range us.dataDirs(us.get(name)) {
			notes = append(notes, dataNote(name, dir))
		}
	}
	return notes, nil
}

func missingData(_ context.Context, us *units, before state.Arming) ([]Miss, error) {
	migrated, err := migratedDirs()
	if err != nil {
		return nil, err
	}
	return us.abandonedData(before, migrated)
}

// abandonedData finds the noted directories that are closed while another copy is in use. A closed directory
// alone is no fault, since many services open their data only when they need it.
func (us *units) abandonedData(before state.Arming, migrated dirList) (misses []Miss, _ error) {
	notes, noted := before.Duties[dataDuty]
	if !noted {
		notes = us.guessData(before)
	}
	for _, note := range notes {
		dir, service := note.Facts[dirFact], note.Facts[serviceFact]
		if migrated.has(dir) || slices.ContainsFunc(us.dataDirs(us.get(service)), func(open string) bool { return covers(dir, open) }) {
			continue
		}
		replacements, err := us.replacements(service, before)
		if err != nil {
			return nil, err
		}
		if m, found := us.copyInUse(note, replacements, notes); found {
			misses = append(misses, m)
		}
	}
	return misses, nil
}

// copyInUse reports a miss if none of the services has the noted directory open, and one of them has a copy of
// it open. A directory that was noted itself does not count as a copy.
func (us *units) copyInUse(note state.Note, replacements []unit, all []state.Note) (m Miss, found bool) {
	dir, service := note.Facts[dirFact], note.Facts[serviceFact]
	armed, _ := time.Parse(time.RFC3339Nano, note.Facts[timeFact])
	for _, u := range replacements {
		for _, open := range us.dataDirs(u) {
			if covers(dir, open) || isSameDir(dir, open) {
				return Miss{}, false
			}
			if !slices.ContainsFunc(all, func(n state.Note) bool { return covers(n.Facts[dirFact], open) }) && isCopy(open, dir, armed) {
				found, m = true, Miss{
					Line: note.Line, alsoExcusedBy: append([]string{service}, u.names...), Unit: u.name, Final: true, strandsData: true,
					Problem: fmt.Sprintf("%s uses %s, and not the data that %s had in %s: a migration is needed, %s", u.name, open, service, dir, howToMigrate),
				}
			}
		}
	}
	return m, found
}

// isSameDir reports whether two paths are one directory, even through a link or a bind mount.
func isSameDir(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

// replacements returns the running services that may be doing a noted service's job: the service itself, its
// other versions and instances, and whatever holds its ports. A version or instance that already ran at the
// arming is left out, since it has its own job.
func (us *units) replacements(service string, before state.Arming) (replacements []unit, _ error) {
	listening, err := listeners()
	template, _, isInstance := strings.Cut(service, "@")
	holdsItsPort := func(u unit) bool {
		return slices.ContainsFunc(before.Duties[portsDuty], func(note state.Note) bool {
			port, _ := strconv.Atoi(note.Facts[portFact])
			return note.Facts[serviceFact] == service && slices.Contains(us.portsOf(u, listening), port)
		})
	}
	for _, item := range us.listed(".service") {
		if item.SubState != "running" {
			continue
		}
		u := us.get(item.Name)
		related := withoutVersion(u.name) == withoutVersion(service) || isInstance && strings.HasPrefix(u.name, template+"@")
		if slices.Contains(u.names, service) || related && !slices.Contains(before.Services, u.name) || holdsItsPort(u) {
			replacements = append(replacements, u)
		}
	}
	return replacements, err
}

// guessData makes up the data notes for a trial that an older release armed, which noted only services. For
// example, if app@17 has replaced app@15 and uses /var/lib/app/17, it assumes that app@15 used
// /var/lib/app/15.
func (us *units) guessData(before state.Arming) (notes []state.Note) {
	for _, service := range before.Services {
		for _, next := range us.successors(service, before) {
			old, current := versionsIn(service), versionsIn(next.name)
			for _, dir := range us.dataDirs(next) {
				guess := versionNumber.ReplaceAllStringFunc(dir, func(s string) string {
					if i := slices.Index(current, versionsIn(s)[0]); i >= 0 && i < len(old) {
						return strings.Replace(s, current[i], old[i], 1)
					}
					return s
				})
				if guess != dir {
					notes = append(notes, dataNote(service, guess))
				}
			}
		}
	}
	return notes
}

func versionsIn(name string) (versions []string) {
	for _, match := range versionNumber.FindAllString(name, -1) {
		versions = append(versions, strings.TrimLeft(match, "-_v"))
	}
	return versions
}

const howToMigrate = "which a first-boot hook must do, and report in $OSUPGRADE_MIGRATED"

// askForMigration adds to a miss that the service's data must be migrated, if it had any.
func (m *Miss) askForMigration(service string, before state.Arming) {
	hint := migrationHint(service, before)
	m.Problem += hint
	m.strandsData = hint != ""
}

// migrationHint returns advice to append to a message about a service that this system no longer runs, or "".
func migrationHint(service string, before state.Arming) string {
	notes, noted := before.Duties[dataDuty]
	if !noted {
		return ": if that kept data, a migration is needed, " + howToMigrate
	}
	migrated, _ := migratedDirs() // the check on data reports the error
	var dirs []string
	for _, note := range notes {
		if note.Facts[serviceFact] == service && !migrated.has(note.Facts[dirFact]) {
			dirs = append(dirs, note.Facts[dirFact])
		}
	}
	if len(dirs) == 0 {
		return ""
	}
	return fmt.Sprintf(": for its data in %s a migration is needed, %s", strings.Join(dirs, " and "), howToMigrate)
}

// dirList holds directories, each with all that is below it.
type dirList []string

func (l dirList) has(dir string) bool {
	return slices.ContainsFunc(l, func(listed string) bool { return subpath.Within(dir, listed) || isSameDir(dir, listed) })
}

// parseDirList skips any line that is not an absolute path, such as a blank one.
func parseDirList(text string) (l dirList) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if line = strings.TrimSpace(line); path.IsAbs(line) {
			l = append(l, path.Clean(line))
		}
	}
	return l
}

// migratedDirs gives what the booted deployment's first-boot hooks have migrated.
func migratedDirs() (dirList, error) {
	boot, _ := deployment.Booted() // a system that osupgrade did not boot has no such file
	text, err := os.ReadFile(live.MigratedFile(boot.ID))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return parseDirList(string(text)), err
}
