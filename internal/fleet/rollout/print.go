package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/osupgrade/osupgrade/internal/base/kube"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// String sums up nodes that are alike, so that a large fleet fits a screen.
func (s Status) String() string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	if len(s.Nodes) == 0 {
		fmt.Fprintln(&out, "No Node reports to this cluster: set reboot.coordinator to kubernetes on each.")
	} else {
		fmt.Fprintln(table, "GROUP\tVERSION\tNEXT\tSTATE\tCOUNT\tNODES")
	}
	for _, alike := range groupBy(s.Nodes, func(n Node) string { return fmt.Sprintln(n.Group, n.Version, n.State, n.NextVersion) }) {
		n := alike[0]
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\n", cell(n.Group), cell(n.Version), cell(n.NextVersion), cell(string(n.State)), len(alike), names(alike))
	}
	_ = table.Flush() // a Builder takes every write
	for i, line := range s.explain() {
		if i == 0 {
			fmt.Fprintln(&out)
		}
		fmt.Fprintln(&out, text.Line(line))
	}
	return out.String()
}

func (s Status) explain() (lines []string) {
	for _, h := range s.Halts {
		lines = append(lines, fmt.Sprintf("Halted: %s (%s) failed on %s at %s. Publish a fixed image, or run `osupgrade fleet resume`.",
			h.Version, h.Digest, h.Node, kube.Timestamp(h.Since)))
	}
	for _, slot := range s.Slots {
		lines = append(lines, fmt.Sprintf("Turn: %s holds %s since %s.", slot.Claim.Node, slot.Name, kube.Timestamp(slot.Claim.Since)))
	}
	busy := slices.DeleteFunc(slices.Clone(s.Nodes), func(n Node) bool { return n.State == reboot.Idle || n.Message == "" })
	for _, alike := range groupBy(busy, cause) {
		first := slices.MinFunc(alike, func(a, b Node) int { return a.Since.Compare(b.Since) })
		message := first.Message
		if first.Waiting == reboot.ReasonLock && len(s.Slots) > 0 {
			// A node in a long queue polls seldom, so the holder that it names may be stale.
			message = "waiting for a turn in group " + first.Group
		}
		lines = append(lines, fmt.Sprintf("%s: %s (since %s)", names(alike), message, kube.Timestamp(first.Since)))
	}
	return lines
}

// cause is equal for nodes that are held up by the same thing.
func cause(n Node) string {
	if n.Waiting == reboot.ReasonLock || n.Waiting == reboot.ReasonGroup {
		return fmt.Sprintln(n.Group, n.Waiting)
	}
	return n.Message
}

// groupBy keeps the order in which keys first appear.
func groupBy(nodes []Node, key func(Node) string) (groups [][]Node) {
	index := map[string]int{}
	for _, n := range nodes {
		i, seen := index[key(n)]
		if !seen {
			i, index[key(n)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], n)
	}
	return groups
}

func names(nodes []Node) string {
	all := make([]string, len(nodes))
	for i, n := range nodes {
		all[i] = n.Name
	}
	return text.Some(all)
}

func cell(s string) string { return cmp.Or(text.Line(text.Clip(s, 30)), "-") }
