package vm

import (
	"encoding/json"
	"slices"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Status is the part of "osupgrade status --json" that stories assert on. It is
// declared here, as any other client would, so that a renamed field is noticed.
type Status struct {
	Layout      string       `json:"layout"`
	Booted      int          `json:"booted"`
	Next        int          `json:"next"`
	Deployments []Deployment `json:"deployments"`
}

// Deployment is one entry of Status.
type Deployment struct {
	ID      int    `json:"id"`
	State   string `json:"state"`
	Reason  string `json:"reason"`
	Version string `json:"version"`
	Digest  string `json:"digest"`
}

// Deployment returns the one with this id, or the zero value.
func (s Status) Deployment(id int) Deployment {
	if i := slices.IndexFunc(s.Deployments, func(d Deployment) bool { return d.ID == id }); i >= 0 {
		return s.Deployments[i]
	}
	return Deployment{}
}

// Status asks the guest, or reads the disk of a node that is off.
func (n *Node) Status() Status {
	n.tb.Helper()
	var out string
	if n.Machine == nil {
		out = n.Offline("status", "--json")
	} else {
		out = n.Run("osupgrade status --json")
	}
	var s Status
	testenv.Check(n.tb, json.Unmarshal([]byte(out), &s))
	return s
}

// Upgrade stages and arms a release, from inside the guest if the node is on. It
// returns the new deployment.
func (n *Node) Upgrade(r Release) int {
	n.tb.Helper()
	if n.Machine == nil {
		n.Offline("upgrade", r.Name)
	} else {
		n.Run("osupgrade upgrade " + r.Name)
	}
	s := n.Status()
	if d := s.Deployment(s.Next); d.State != "trial" || d.Digest != r.Digest {
		n.Fatalf("%s is not armed: %+v", r.Name, s)
	}
	return s.Next
}

// WantVersion waits until the running system is confirmed, and checks that it is
// this release, by its own os-release too, and the next to boot.
func (n *Node) WantVersion(r Release) Status {
	n.tb.Helper()
	n.WantOutput(". /etc/os-release; echo $IMAGE_VERSION", r.Version)
	// The unit is gone when its cgroup is, and asking this way takes no CPU from it.
	n.Eventually("! test -d /sys/fs/cgroup/system.slice/osupgrade-confirm.service")
	s := n.Status()
	if d := s.Deployment(s.Booted); d.State != "good" || d.Digest != r.Digest || s.Next != s.Booted {
		n.Fatalf("%s should be booted, good and next: %+v", r.Name, s)
	}
	return s
}

// WantFailed checks that a deployment has failed for this reason.
func (n *Node) WantFailed(id int, reason string) {
	n.tb.Helper()
	if d := n.Status().Deployment(id); d.State != "failed" || d.Reason != reason {
		n.Fatalf("deployment %d should have failed with %s: %+v", id, reason, d)
	}
}
