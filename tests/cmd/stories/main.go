// Command stories runs the tests for "make test", "make test-all" and .ci/run.
//
// A story is one test of a package that uses tests/vm, or all the tests of any other package.
// Each story runs under scripts/isolate, with a log of its own. Start the command through
// the Makefile, which builds osupgrade and installs the tools.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

var (
	jobs   = flag.Int("jobs", 2, "how many stories run at a time")
	only   = flag.String("run", "", "a `regexp` that picks stories by name, such as tests/vm/TestDemo")
	fresh  = flag.Bool("fresh", false, "for all: run the stories that have already passed on this commit too")
	within = flag.Duration("within", 50*time.Minute, "for ci: when to stop the share of long stories")
)

// A suite says which stories run, and in which order.
type suite func(ctx context.Context, r *runner, stories []story) error

var suites = map[string]suite{"short": runShort, "all": runAll, "ci": runCI}

func main() {
	flag.Parse()
	if err := run(flag.Arg(0)); err != nil {
		fmt.Fprintln(os.Stderr, "stories:", err)
		os.Exit(1)
	}
}

func run(name string) error {
	runSuite, ok := suites[name]
	if !ok || *jobs < 1 {
		return errors.New("usage: stories [flags] short|all|ci")
	}
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	stories, err := findStories(".")
	if err != nil {
		return err
	}
	stories = slices.DeleteFunc(stories, func(s story) bool { return !pattern.MatchString(s.name()) })
	if len(stories) == 0 {
		return fmt.Errorf("no story matches %q", *only)
	}
	seed, err := testenv.ChooseSeed()
	if err != nil {
		return err
	}
	version := sourceVersion()
	results, err := openResults(filepath.Join(testenv.CacheDir(), "results", name), fmt.Sprintf("%s-seed-%d", version, seed))
	if err != nil {
		return err
	}
	binaries, err := os.MkdirTemp("", "stories-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(binaries) }() // a leftover changes no result

	fmt.Printf("Testing %s with SEED=%d. The logs are in %s\n", version, seed, results.dir)
	r := &runner{jobs: *jobs, seed: seed, results: results, compiler: &compiler{dir: binaries}, started: time.Now(), out: os.Stdout}
	err = runSuite(ctx, r, stories)
	return errors.Join(err, r.report(os.Getenv("CI") != ""), context.Cause(ctx))
}
