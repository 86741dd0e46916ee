package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

type outcome string

const (
	passed  outcome = "ok"
	failed  outcome = "FAILED"
	skipped outcome = "SKIPPED" // the story, or a test in it, lacks something
	leftOut outcome = "not run" // the time was used up, or the run was interrupted
	tooLong outcome = "long"    // it called vm.Long, and only the short stories were asked for
)

type result struct {
	Outcome   outcome
	Time, CPU time.Duration
	Note      string
}

// results keeps each story's log and result for one version of the source, and
// the result of its last pass on any version.
type results struct {
	dir, lastPass string
}

func openResults(parent, version string) (*results, error) {
	r := &results{dir: filepath.Join(parent, version), lastPass: filepath.Join(parent, "last-pass")}
	return r, errors.Join(os.MkdirAll(r.dir, 0o755), os.MkdirAll(r.lastPass, 0o755))
}

func fileOf(dir string, s story, extension string) string {
	return filepath.Join(dir, strings.ReplaceAll(s.name(), "/", "-")+extension)
}

func (r *results) log(s story) string { return fileOf(r.dir, s, ".log") }

func (r *results) save(s story, res result) error {
	data, err := json.Marshal(res)
	if err == nil && res.Outcome == passed {
		err = os.WriteFile(fileOf(r.lastPass, s, ".json"), data, 0o644)
	}
	return errors.Join(err, os.WriteFile(fileOf(r.dir, s, ".json"), data, 0o644))
}

// readResult gives the zero result for a file that is missing or cut short, so that the story runs again.
func readResult(dir string, s story) (res result) {
	if data, err := os.ReadFile(fileOf(dir, s, ".json")); err != nil || json.Unmarshal(data, &res) != nil {
		return result{}
	}
	return res
}

func (r *results) earlier(s story) result { return readResult(r.dir, s) }

// lastTime is zero for a story that has never passed.
func (r *results) lastTime(s story) time.Duration { return readResult(r.lastPass, s).Time }

// longestFirst keeps both processors busy until the end. A story that has never passed counts as long.
func (r *results) longestFirst(stories []story) []story {
	times := map[story]time.Duration{}
	for _, s := range stories {
		times[s] = cmp.Or(r.lastTime(s), math.MaxInt64)
	}
	return slices.SortedStableFunc(slices.Values(stories), func(a, b story) int { return cmp.Compare(times[b], times[a]) })
}

// sourceVersion names the commit, with a hash of any uncommitted changes. Without
// git there is no telling whether the source has changed, so each run gets a new name.
func sourceVersion() string {
	commit, err := exec.Command("git", "rev-parse", "--short=12", "HEAD").Output()
	changes, diffErr := exec.Command("sh", "-c", "git diff --binary HEAD && git ls-files -z --others --exclude-standard | xargs -0r sha256sum").Output()
	switch version := strings.TrimSpace(string(commit)); {
	case err != nil || diffErr != nil:
		return time.Now().Format("20060102-150405")
	case len(changes) > 0:
		return fmt.Sprintf("%s+%.4x", version, sha256.Sum256(changes))
	default:
		return version
	}
}
