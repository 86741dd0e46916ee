package main

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const sampleStories = `package vm

import ("os"; "testing"; "time")

func long(t *testing.T) {
	if os.Getenv("OSUPGRADE_VM") != "all" {
		t.Skip("a long story: make test-all runs it")
	}
}

func TestShort(t *testing.T) {
	t.Log("seed", os.Getenv("SEED"))
	if os.Geteuid() == 0 && os.Getppid() != 1 {
		t.Error("the story has no PID namespace of its own")
	}
}
func TestPromise(t *testing.T) { long(t) }
func TestShare(t *testing.T) { long(t) }
func TestLacksATool(t *testing.T) { t.Run("part", func(t *testing.T) { t.Skip("no tool") }) }
func TestFailsOnce(t *testing.T) {
	long(t)
	if os.Mkdir("failed", 0o755) == nil {
		t.Fatal("the first time")
	}
}
func TestSlow(t *testing.T) {
	long(t)
	if os.Getenv("SLOW") != "" {
		time.Sleep(time.Hour)
	}
}
`

// sample makes a small checkout the working directory, and returns its stories and a source of runners.
func sample(t *testing.T) ([]story, func() (*runner, *strings.Builder)) {
	isolate, err := os.ReadFile("../../../scripts/isolate")
	testenv.Check(t, err)
	t.Chdir(t.TempDir())
	for path, text := range map[string]string{
		"go.mod":              "module sample\ngo 1.26\n",
		"Makefile":            "lint:\n\ttrue\n",
		"scripts/isolate":     string(isolate),
		"docs/testing.md":     "\n## The promises\n`TestPromise`\n## More\n`TestShare`\n",
		"tests/vm/vm_test.go": sampleStories,
		"pkg/pkg_test.go":     "package pkg\nimport \"testing\"\nfunc TestOne(*testing.T) {}\nfunc TestTwo(*testing.T) {}\n",
	} {
		testenv.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testenv.Check(t, os.WriteFile(path, []byte(text), 0o755))
	}
	stories, err := findStories(".")
	testenv.Check(t, err)
	results, err := openResults(t.TempDir(), "version")
	testenv.Check(t, err)
	compiler := &compiler{dir: t.TempDir()}
	return stories, func() (*runner, *strings.Builder) {
		out := &strings.Builder{}
		return &runner{jobs: 2, seed: 7, results: results, compiler: compiler, started: time.Now(), out: out}, out
	}
}

func wantOutcomes(t *testing.T, r *runner, long map[string]outcome) {
	t.Helper()
	want := map[string]outcome{"pkg": passed, "TestShort": passed, "TestLacksATool": skipped}
	maps.Copy(want, long)
	got := map[string]outcome{}
	for _, row := range r.rows {
		got[filepath.Base(row.name())] = row.Outcome
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSuites(t *testing.T) {
	stories, newRunner := sample(t)

	t.Run("short leaves out the long stories, and a skip fails only in CI", func(t *testing.T) {
		r, _ := newRunner()
		testenv.Check(t, runShort(t.Context(), r, stories))
		wantOutcomes(t, r, nil)
		if r.report(false) != nil || r.report(true) == nil {
			t.Error("a skip should fail the strict report only")
		}
		if log, _ := os.ReadFile(r.results.log(stories[0])); !strings.Contains(string(log), "seed 7") {
			t.Errorf("the story did not get the seed:\n%s", log)
		}
	})

	t.Run("all resumes with what has not passed", func(t *testing.T) {
		r, out := newRunner()
		testenv.Check(t, runAll(t.Context(), r, stories))
		wantOutcomes(t, r, map[string]outcome{"TestPromise": passed, "TestShare": passed, "TestSlow": passed, "TestFailsOnce": failed})
		if r.report(false) == nil || !strings.Contains(out.String(), "the first time") {
			t.Errorf("the failure is not reported:\n%s", out)
		}
		r, out = newRunner()
		testenv.Check(t, runAll(t.Context(), r, stories))
		wantOutcomes(t, r, map[string]outcome{"TestPromise": passed, "TestShare": passed, "TestSlow": passed, "TestFailsOnce": passed})
		if strings.Contains(out.String(), "TestShare") {
			t.Errorf("a story that had passed ran again:\n%s", out)
		}
	})

	t.Run("ci runs the promises even when it has no time for a share", func(t *testing.T) {
		r, _ := newRunner()
		r.started = r.started.Add(-*within)
		testenv.Check(t, runCI(t.Context(), r, stories))
		wantOutcomes(t, r, map[string]outcome{"lint": passed, "TestPromise": passed, "TestShare": leftOut, "TestSlow": leftOut, "TestFailsOnce": leftOut})
	})

	t.Run("a story that is still running is stopped", func(t *testing.T) {
		t.Setenv("SLOW", "1")
		r, _ := newRunner()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if res, err := r.runOne(ctx, story{"tests/vm", "TestSlow", true}); err != nil || res.Outcome != leftOut {
			t.Errorf("got %+v, %v", res, err)
		}
	})
}

func TestTheManualNamesStoriesThatExist(t *testing.T) {
	stories, err := findStories("../../..")
	testenv.Check(t, err)
	_, err = promisedStories("../../../docs/testing.md", stories)
	testenv.Check(t, err)
}

func TestAFailureIsNotBuriedUnderWhatPassed(t *testing.T) {
	log := `=== RUN   TestA
=== RUN   TestA/bad
    a_test.go:1: the cause
=== RUN   TestA/good
    a_test.go:2: chatter
--- FAIL: TestA (0.00s)
    --- FAIL: TestA/bad (0.00s)
    --- PASS: TestA/good (0.00s)
FAIL`
	want := []string{"    a_test.go:1: the cause", "--- FAIL: TestA (0.00s)", "    --- FAIL: TestA/bad (0.00s)", "FAIL"}
	if got := failureLines(strings.Split(log, "\n")); !slices.Equal(got, want) {
		t.Errorf("the failure is told as %q", got)
	}
}
