// Package bench measures the built osupgrade beside its peers, from a registry
// on loopback to a flushed filesystem. Each benchmark is a group of contenders
// that take turns, so that a busy moment hits them alike. Run it with
// "make bench"; it needs root, and touches only image files of its own.
package bench

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
)

var (
	rounds    = flag.Int("rounds", 5, "runs of each contender, of which the median counts")
	chartFile = flag.String("chart", "", "write the comparison with the peers to this SVG `file`")
)

var check = testenv.Check

// lab is what a group needs.
type lab struct {
	*testing.B
	program  string
	registry *testimage.Registry
}

func newLab(b *testing.B) *lab {
	testenv.NeedRoot(b)
	program := os.Getenv("OSUPGRADE_BIN")
	if program == "" {
		b.Fatal(`OSUPGRADE_BIN must name the program: use "make bench"`)
	}
	// The tables are the result, and a time per group would mean nothing.
	b.ReportMetric(0, "ns/op")
	return &lab{B: b, program: program, registry: testimage.StartRegistry(b)}
}

// contender is one way to do a group's work. It prepares what it needs
// outside the time that it reports.
type contender struct {
	name string
	run  func() sample
}

// race runs the contenders in turn, prints their figures, and returns the
// medians, with the highest peak of memory.
func (l *lab) race(title string, rounds int, contenders ...contender) []sample {
	samples := make([][]sample, len(contenders))
	for range rounds {
		for i, c := range contenders {
			samples[i] = append(samples[i], c.run())
		}
	}
	load, _ := os.ReadFile("/proc/loadavg")
	fmt.Printf("\n%s\n%d rounds on %d cores, load %s\n", title, rounds, runtime.NumCPU(), strings.Fields(string(load))[0])
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\twall s\trange\town CPU s\tall CPU s\tpeak MiB")
	var medians []sample
	for i, all := range samples {
		walls := sorted(all, func(s sample) time.Duration { return s.wall })
		m := sample{
			wall:    median(walls),
			best:    walls[0],
			cpu:     median(sorted(all, func(s sample) time.Duration { return s.cpu })),
			machine: median(sorted(all, func(s sample) time.Duration { return s.machine })),
			peak:    slices.Max(sorted(all, func(s sample) int64 { return s.peak })),
			fetched: median(sorted(all, func(s sample) int64 { return s.fetched })),
			written: median(sorted(all, func(s sample) int64 { return s.written })),
		}
		fmt.Fprintf(table, "%s\t%.2f\t%.2f-%.2f\t%.2f\t%.2f\t%.0f\n", contenders[i].name,
			m.wall.Seconds(), walls[0].Seconds(), walls[len(walls)-1].Seconds(), m.cpu.Seconds(), m.machine.Seconds(), mib(m.peak))
		medians = append(medians, m)
	}
	check(l, table.Flush())
	return medians
}

func sorted[T cmp.Ordered](samples []sample, field func(sample) T) (values []T) {
	for _, s := range samples {
		values = append(values, field(s))
	}
	slices.Sort(values)
	return values
}

func median[T ~int64](sorted []T) T { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

func mib(bytes int64) float64 { return float64(bytes) / (1 << 20) }

func ratio(a, b time.Duration) float64 { return a.Seconds() / b.Seconds() }

func atLeast(what string, got, target float64) { verdict(what, got, "at least", target, got >= target) }
func atMost(what string, got, target float64)  { verdict(what, got, "at most", target, got <= target) }

// verdict does not fail the run, since a target depends on the machine.
func verdict(what string, got float64, bound string, target float64, met bool) {
	word := "MISSED"
	if met {
		word = "met"
	}
	fmt.Printf("%-6s  %s: %.2f (target: %s %.4g)\n", word, what, got, bound, target)
}
