package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

// runShort runs each story that does not call vm.Long.
func runShort(ctx context.Context, r *runner, stories []story) error {
	return r.runEach(ctx, r.results.longestFirst(stories))
}

// runAll runs every story that has not yet passed on this commit.
func runAll(ctx context.Context, r *runner, stories []story) error {
	var left []story
	for _, s := range stories {
		if earlier := r.results.earlier(s); earlier.Outcome == passed && !*fresh {
			r.rows = append(r.rows, row{s, earlier})
		} else {
			s.long = true
			left = append(left, s)
		}
	}
	if len(r.rows) > 0 {
		fmt.Fprintf(r.out, "Resuming: %d stories have passed, and %d are left. FRESH=1 runs them all.\n", len(r.rows), len(left))
	}
	return r.runEach(ctx, r.results.longestFirst(left))
}

// runCI runs the linters, the short stories and those that prove the promises. It spends
// the rest of its time on the other long stories, in an order that the seed chooses.
func runCI(ctx context.Context, r *runner, stories []story) error {
	promised, err := promisedStories("docs/testing.md", stories)
	if err != nil {
		return err
	}
	for i, s := range stories {
		stories[i].long = slices.Contains(promised, s.test)
	}
	if err := r.runEach(ctx, append([]story{lint}, r.results.longestFirst(stories)...)); err != nil {
		return err
	}

	var share []story
	for _, s := range stories {
		if r.tooLong[s.name()] {
			s.long = true
			share = append(share, s)
		}
	}
	rand.New(rand.NewPCG(r.seed, 0)).Shuffle(len(share), func(i, j int) { share[i], share[j] = share[j], share[i] })
	ctx, cancel := context.WithDeadline(ctx, r.started.Add(*within))
	defer cancel()
	return r.runEach(ctx, share)
}

// usualStory is how long a story that has never run is expected to take.
const usualStory = 3 * time.Minute

// promisedStories returns the tests that the manual names in its section on the promises.
func promisedStories(manual string, stories []story) ([]string, error) {
	text, err := os.ReadFile(manual)
	if err != nil {
		return nil, err
	}
	const heading = "## The promises"
	_, section, _ := strings.Cut(string(text), "\n"+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	tests := regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(section, -1)
	if len(tests) == 0 {
		return nil, fmt.Errorf("%s names no story under %q", manual, heading)
	}
	for _, test := range tests {
		if !slices.ContainsFunc(stories, func(s story) bool { return s.test == test }) {
			return nil, fmt.Errorf("%s names %s as the proof of a promise, but there is no such story", manual, test)
		}
	}
	return tests, nil
}
