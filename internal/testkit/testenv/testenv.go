// Package testenv gives tests the real programs and privileges that they need.
package testenv

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// No test, and no program that one starts, may adopt the machine that runs it. A guest has an
// environment of its own.
func init() {
	if err := os.Setenv("OSUPGRADE_NO_ADOPT", "1"); err != nil {
		panic(err)
	}
}

// Missing skips the test aloud, or fails it when CI is set.
func Missing(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf("this test needs %s", what)
	}
	tb.Skipf("SKIPPED: this test needs %s", what)
}

// Need makes sure that each program is on PATH.
func Need(tb testing.TB, programs ...string) {
	tb.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Missing(tb, program+" on PATH")
		}
	}
}

// NeedRoot makes sure that the test runs as root.
func NeedRoot(tb testing.TB) {
	tb.Helper()
	if os.Geteuid() != 0 {
		Missing(tb, "root")
	}
}

// Run runs a program that must succeed, and returns its standard output.
func Run(tb testing.TB, program string, args ...string) string {
	tb.Helper()
	Need(tb, program)
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args, " "), err, out, stderr.String())
	}
	return string(out)
}

// Check fails the test on an error.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
