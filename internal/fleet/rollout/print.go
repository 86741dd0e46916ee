package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// String groups similar nodes, so that a large fleet fits on a screen.
func (s Status) String() string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, p := range s.Progress {
		fmt.Fprintln(&out, text.Line(p.String()))
	}
	if len(s.Progress) > 0 {
		fmt.Fprintln(&out)
	}
	if len(s.Nodes) == 0 {
		fmt.Fprintln(&out, "No Node reports to this cluster: apply deploy/agent, or set reboot.coordinator to kubernetes on each.")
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

// mostTurns limits how many turns are listed.
const mostTurns = 5

func (s Status) explain() (lines []string) { return slices.Concat(s.obstacles(), s.turns(), s.waits()) }

// obstacles lists the problems that need a person.
func (s Status) obstacles() (lines []string) {
	if !s.Paused.IsZero() {
		lines = append(lines, fmt.Sprintf("Paused: since %s. Run `osupgrade fleet resume`.", kube.Timestamp(s.Paused)))
	}
	for _, h := range s.Halts {
		lines = append(lines, fmt.Sprintf("Halted: %s (%s) failed on %s at %s%s. Publish a fixed image, or run `osupgrade fleet resume`.",
			h.Version, h.Digest, h.Node, kube.Timestamp(h.Since), h.Why()))
	}
	if s.BadSettings != "" {
		lines = append(lines, "Refused: "+s.BadSettings)
	}
	down := s.where(func(n Node) bool {
		return n.Down != "" && !slices.ContainsFunc(s.Slots, func(slot kube.Slot) bool { return slot.Claim.Node == n.Name })
	})
	for _, alike := range groupBy(down, func(n Node) string { return fmt.Sprintln(n.Group, n.Down) }) {
		lines = append(lines, fmt.Sprintf("Down: %s: %s, and counted against maxUnavailable of group %s.", allNames(alike), alike[0].Down, alike[0].Group))
	}
	if held := s.where(func(n Node) bool { return n.Held }); len(held) > 0 {
		lines = append(lines, fmt.Sprintf("Held: %s, by the label %s.", allNames(held), kube.LabelHold))
	}
	return lines
}

func (s Status) turns() (lines []string) {
	for _, c := range s.Canaries {
		line := fmt.Sprintf("Canary: %s has %s to itself since %s", c.Claim.Node, c.Claim.Version, kube.Timestamp(c.Claim.Since))
		if c.Claim.Stage == kube.Soaking {
			line = fmt.Sprintf("Canary: %s has to stay healthy on %s until %s", c.Claim.Node, c.Claim.Version, kube.Timestamp(c.Until))
		}
		if c.Warning != "" {
			line += ", after one fault: " + c.Warning
		}
		lines = append(lines, fmt.Sprintf("%s (Lease %s).", line, c.Name))
	}
	// List the longest holders first, because they are the most likely to be stuck.
	slots := slices.SortedStableFunc(slices.Values(s.Slots), func(a, b kube.Slot) int { return a.Claim.Since.Compare(b.Claim.Since) })
	for i, slot := range slots {
		if i == mostTurns {
			return append(lines, fmt.Sprintf("Turn: %d more nodes started their turns later.", len(slots)-i))
		}
		lines = append(lines, fmt.Sprintf("Turn: %s holds %s since %s.", slot.Claim.Node, slot.Name, kube.Timestamp(slot.Claim.Since)))
	}
	return lines
}

func (s Status) where(keep func(Node) bool) []Node {
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n Node) bool { return !keep(n) })
}

func (s Status) waits() (lines []string) {
	// Leave out nodes that are down: their last report is out of date.
	busy := s.where(func(n Node) bool { return n.State != reboot.Idle && n.Message != "" && !n.diedWaiting() })
	for i, n := range busy {
		if s.hasEnded(n) {
			busy[i].Waiting, busy[i].Message = reboot.ReasonLock, "waiting for a turn in group "+n.Group
		}
	}
	for _, alike := range groupBy(busy, cause) {
		first := slices.MinFunc(alike, func(a, b Node) int { return a.Since.Compare(b.Since) })
		lines = append(lines, fmt.Sprintf("%s: %s (since %s)", names(alike), first.Message, kube.Timestamp(first.Since)))
	}
	return lines
}

// hasEnded reports whether the wait that a node last reported is over. Nodes in a long queue poll seldom, so their
// reports can be out of date, including who holds the slot.
func (s Status) hasEnded(n Node) bool {
	switch n.Waiting {
	case reboot.ReasonLock:
		return len(s.Slots) > 0
	case reboot.ReasonHalted:
		return !slices.ContainsFunc(s.Halts, func(h kube.Halt) bool { return h.Version == n.NextVersion || n.NextVersion == "" })
	case reboot.ReasonCanary:
		return len(s.Canaries) == 0
	case reboot.ReasonPaused:
		return s.Paused.IsZero() && !n.Held
	}
	return false
}

// cause returns a key that is equal for nodes that wait for the same thing.
func cause(n Node) string {
	switch n.Waiting {
	case reboot.ReasonLock, reboot.ReasonGroup, reboot.ReasonCanary, reboot.ReasonBudget, agent.ReasonAge:
		// Ignore the message, which differs with the time of each node's last poll.
		return fmt.Sprintln(n.Group, n.Waiting, n.NextVersion)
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

func names(nodes []Node) string { return text.Some(namesOf(nodes)) }

// allNames lists nodes that need attention. It has a limit, and --json lists them all.
func allNames(nodes []Node) string {
	const most = 50
	all := strings.Join(namesOf(nodes[:min(len(nodes), most)]), ", ")
	if len(nodes) > most {
		all += fmt.Sprintf(" and %d more", len(nodes)-most)
	}
	return all
}

func namesOf(nodes []Node) []string {
	all := make([]string, len(nodes))
	for i, n := range nodes {
		all[i] = n.Name
	}
	return all
}

func cell(s string) string { return cmp.Or(text.Line(text.Clip(s, 30)), "-") }
