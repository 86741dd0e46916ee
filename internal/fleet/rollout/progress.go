package rollout

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Progress describes the rollout of a version that some nodes do not run yet.
type Progress struct {
	Version string `json:"version"`
	Done    int    `json:"done"`
	// Total counts the nodes that run it, or have staged it.
	Total int `json:"total"`
	// MinutesLeft is estimated from the recent pace. If there is no estimate it is nil, and Unknown says why.
	MinutesLeft *int   `json:"minutesLeft"`
	Unknown     string `json:"unknown,omitempty"`
}

func (p Progress) String() string {
	line := fmt.Sprintf("%s: %d of %d nodes (%d%%); ", p.Version, p.Done, p.Total, p.Done*100/p.Total)
	if p.MinutesLeft == nil {
		return line + "no estimate yet: " + p.Unknown
	}
	left := strings.TrimSuffix((time.Duration(*p.MinutesLeft) * time.Minute).String(), "0s")
	return line + "about " + left + " left at the recent pace"
}

// coming returns the version that the node is upgrading to, as a label value, or "".
func (n Node) coming() string {
	if n.State == reboot.Confirming {
		return n.Version
	}
	return kube.LabelValue(n.NextVersion)
}

func (n Node) diedWaiting() bool {
	return n.Down == "NotReady" && n.State == reboot.Waiting && n.Waiting != reboot.ReasonNode
}

func (s Status) progress(now time.Time) []Progress {
	toCome := map[string][]Node{}
	for _, n := range s.Nodes {
		if version := n.coming(); version != "" {
			toCome[version] = append(toCome[version], n)
		}
	}
	all := []Progress{}
	for _, version := range slices.Sorted(maps.Keys(toCome)) {
		var finished []time.Time
		for _, n := range s.Nodes {
			if n.Version == version && n.coming() == "" {
				finished = append(finished, n.Since)
			}
		}
		p := Progress{Version: version, Done: len(finished), Total: len(finished) + len(toCome[version])}
		moving := slices.DeleteFunc(toCome[version], func(n Node) bool { return n.Held || n.diedWaiting() })
		if len(moving) == 0 && len(finished) == 0 {
			continue
		}
		if p.Unknown = s.whyNoEstimate(version, moving, len(finished)); p.Unknown == "" {
			p.MinutesLeft = new(minutesLeft(finished, len(moving), now))
		}
		all = append(all, p)
	}
	return all
}

func (s Status) whyNoEstimate(version string, moving []Node, done int) string {
	all := func(reason reboot.Reason) bool {
		return !slices.ContainsFunc(moving, func(n Node) bool { return n.Waiting != reason })
	}
	switch {
	case slices.ContainsFunc(s.Halts, func(h kube.Halt) bool { return kube.LabelValue(h.Version) == version }):
		return "it is halted"
	case !s.Paused.IsZero():
		return "the fleet is paused"
	case slices.ContainsFunc(s.Canaries, func(c kube.Canary) bool { return kube.LabelValue(c.Claim.Version) == version }):
		return "its canary goes first"
	case len(moving) == 0:
		return "the rest are held or down"
	case all(agent.ReasonWindow):
		return "the rest wait for their window"
	case all(reboot.ReasonBudget):
		return "too many nodes are down"
	case all(reboot.ReasonQuorum):
		return "the rest wait for a member of etcd"
	case done < 2:
		return "too few nodes have finished"
	}
	return ""
}

// minutesLeft estimates from the later half of the finished nodes, which excludes the slow canary. It measures up
// to now, so the estimate grows while the rollout is stuck.
func minutesLeft(finished []time.Time, left int, now time.Time) int {
	slices.SortFunc(finished, time.Time.Compare)
	recent := finished[len(finished)-min(max(len(finished)/2, 2), 200):]
	each := max(now.Sub(recent[0]), 0).Minutes() / float64(len(recent))
	return max(int(each*float64(left)+0.5), 1)
}
