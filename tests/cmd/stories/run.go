package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// runner runs stories, and collects the rows of the final table.
type runner struct {
	jobs     int
	seed     uint64
	results  *results
	compiler *compiler
	started  time.Time
	out      io.Writer

	mu      sync.Mutex
	rows    []row
	tooLong map[string]bool // by name: stories that called vm.Long, and so did not run
}

type row struct {
	story
	result
}

// runEach runs the stories in this order, several at a time. If ctx has a deadline, a story
// that is not expected to finish by then is left out, and so is one that is still running then.
func (r *runner) runEach(ctx context.Context, stories []story) error {
	var group errgroup.Group
	group.SetLimit(r.jobs)
	for _, s := range stories {
		group.Go(func() error {
			deadline, limited := ctx.Deadline()
			if ctx.Err() != nil || limited && time.Until(deadline) < cmp.Or(r.results.lastTime(s), usualStory) {
				return r.record(s, result{Outcome: leftOut})
			}
			res, err := r.runOne(ctx, s)
			if err != nil {
				res = result{Outcome: failed, Note: err.Error()}
			}
			return r.record(s, res)
		})
	}
	return group.Wait()
}

func (r *runner) record(s story, res result) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if res.Outcome == tooLong {
		if r.tooLong == nil {
			r.tooLong = map[string]bool{}
		}
		r.tooLong[s.name()] = true
		return os.Remove(r.results.log(s))
	}
	r.rows = append(r.rows, row{s, res})
	if res.Outcome == leftOut {
		return nil
	}
	fmt.Fprintf(r.out, "[%6s] %-7s %s (%s)\n", clock(time.Since(r.started)), res.Outcome, s.name(), clock(res.Time))
	if res.Outcome == failed {
		fmt.Fprintln(r.out, indent(res.Note))
	}
	return r.results.save(s, res)
}

func (r *runner) runOne(ctx context.Context, s story) (result, error) {
	cmd, err := r.command(ctx, s)
	if err != nil {
		return result{}, err
	}
	// A story that is killed cannot remove its own disk images. Some run programs as other users.
	scratch, err := os.MkdirTemp("", "t")
	if err != nil {
		return result{}, err
	}
	defer func() { _ = os.RemoveAll(scratch) }() // a leftover changes no result
	if err := os.Chmod(scratch, os.ModeSticky|0o777); err != nil {
		return result{}, err
	}
	log, err := os.Create(r.results.log(s))
	if err != nil {
		return result{}, err
	}
	defer log.Close()
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "TMPDIR="+scratch), log, log

	start := time.Now()
	exit := cmd.Run()
	if exit != nil && ctx.Err() != nil {
		return result{Outcome: leftOut, Time: time.Since(start), Note: "stopped before its end"}, nil
	} else if cmd.ProcessState == nil {
		return result{}, exit
	}
	output, err := os.ReadFile(log.Name())
	res := judge(s, string(output), exit)
	res.Time, res.CPU = time.Since(start), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
	return res, err
}

func (r *runner) command(ctx context.Context, s story) (*exec.Cmd, error) {
	isolate, err := filepath.Abs("scripts/isolate")
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, isolate, "make", "lint")
	if s != lint {
		binary, err := r.compiler.binary(s.dir)
		if err != nil {
			return nil, err
		}
		cmd = exec.CommandContext(ctx, isolate, binary, "-test.v", "-test.paniconexit0", "-test.timeout=1h")
		if cmd.Dir = s.dir; s.test != "" {
			cmd.Args = append(cmd.Args, "-test.run=^"+s.test+"$")
		}
	}
	// Tests that run make must not inherit our own make's variables and options.
	cmd.Env = append(cmd.Environ(), fmt.Sprint("SEED=", r.seed), "OSUPGRADE_VM=", "MAKEFLAGS=")
	if s.long {
		cmd.Env = append(cmd.Env, "OSUPGRADE_VM=all")
	}
	// Ctrl-C reaches only the runner. On SIGTERM, scripts/isolate kills all that the story started.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd, nil
}

// What go test -v prints for a skipped test, and what vm.Long gives as its reason.
var (
	skipLine   = regexp.MustCompile(`(?m)^\s*--- SKIP: (\S+)`)
	longReason = regexp.MustCompile(`(?m)^\s+\S+\.go:\d+: a long story\b`)
)

// judge reads the outcome from a story's output and exit status.
func judge(s story, output string, exit error) result {
	if exit != nil {
		lines := strings.Split(strings.TrimSpace(output), "\n")
		return result{Outcome: failed, Note: strings.Join(append(failureLines(lines), exit.Error()), "\n")}
	}
	var skips []string
	for _, match := range skipLine.FindAllStringSubmatch(output, -1) {
		skips = append(skips, match[1])
	}
	switch long := len(longReason.FindAllString(output, -1)); {
	case len(skips) > long:
		return result{Outcome: skipped, Note: strings.Join(skips, " ")}
	case long > 0 && !s.long:
		return result{Outcome: tooLong}
	}
	return result{Outcome: passed}
}

// What go test -v prints before a test's output, and after a test that has passed.
var (
	speakerLine = regexp.MustCompile(`^=== (?:RUN|PAUSE|CONT|NAME) *(\S*)`)
	passLine    = regexp.MustCompile(`^\s*--- PASS: (\S+)`)
)

// failureLines keeps the end of the log, without what the tests that passed said. In CI it is all that anybody sees.
func failureLines(lines []string) []string {
	hasPassed := map[string]bool{}
	for _, line := range lines {
		if match := passLine.FindStringSubmatch(line); match != nil {
			hasPassed[match[1]] = true
		}
	}
	var said []string
	var speaker string
	for _, line := range lines {
		if match := speakerLine.FindStringSubmatch(line); match != nil {
			speaker = match[1]
			continue
		}
		if !strings.HasPrefix(line, " ") { // a result or a panic: a test's own log is indented
			speaker = ""
		}
		if !hasPassed[speaker] && !passLine.MatchString(line) {
			said = append(said, line)
		}
	}
	return said[max(0, len(said)-250):]
}

func indent(text string) string { return "    " + strings.ReplaceAll(text, "\n", "\n    ") }
