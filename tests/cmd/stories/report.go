package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"
)

// report prints the table, with what needs attention last. It returns an error if a
// story failed or, when strict, skipped a test.
func (r *runner) report(strict bool) error {
	order := []outcome{passed, leftOut, skipped, failed}
	slices.SortFunc(r.rows, func(a, b row) int {
		return cmp.Or(slices.Index(order, a.Outcome)-slices.Index(order, b.Outcome), cmp.Compare(a.name(), b.name()))
	})
	counts, cpu := map[outcome]int{}, time.Duration(0)
	table := tabwriter.NewWriter(r.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nRESULT\tTIME\tCPU\tSTORY")
	for _, row := range r.rows {
		counts[row.Outcome]++
		cpu += row.CPU
		name := row.name()
		if row.Outcome == failed {
			name += ": see " + r.results.log(row.story)
		} else if row.Note != "" {
			name += ": " + row.Note
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", row.Outcome, clock(row.Time), clock(row.CPU), name)
	}
	err := table.Flush()
	fmt.Fprintf(r.out, "\n%d passed, %d failed, %d skipped, %d not run, with SEED=%d. This run took %s; the stories used %s of processor time.\n",
		counts[passed], counts[failed], counts[skipped], counts[leftOut], r.seed, clock(time.Since(r.started)), clock(cpu))
	switch {
	case counts[failed] > 0:
		return errors.New("a story failed")
	case counts[skipped] > 0 && strict:
		return errors.New("a story skipped a test, and CI is set")
	case len(r.rows) == 0:
		return errors.New("no story ran: make test-all runs the long ones")
	}
	return err
}

// clock gives minutes and seconds.
func clock(d time.Duration) string {
	seconds := int(d.Round(time.Second).Seconds())
	return fmt.Sprintf("%d:%02d", seconds/60, seconds%60)
}
