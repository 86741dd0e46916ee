package job

import (
	"fmt"
	"slices"

	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/node"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/text"
)

const waiting node.Outcome = "waiting"

// has reports whether the deployment holds the request's image.
func (e entry) has(d node.Deployment) bool {
	return d.Digest != "" && (d.Digest == e.Digest || d.Digest == e.Resolved)
}

func (r *run) retrying() bool { return r.request.Retry && !r.entry.Retried }

// verdict is the answer that the disk alone gives, if the request has come to an end.
func (r *run) verdict() (Answer, bool) {
	// An earlier deployment of the digest is not it: that has other kernel arguments.
	if e := r.entry; e.Deployment != 0 && r.booted.ID >= e.Deployment && e.has(r.booted) && r.booted.State == state.Good {
		return Answer{Result: result(node.Confirmed, "confirmed", r.booted, describe(r.booted)+" is booted and confirmed")}, true
	}
	if r.retrying() {
		return Answer{}, false
	}
	if d, failed := r.failed(); failed {
		where := "the node is back on " + describe(r.booted)
		if r.booted.State == state.Failed {
			where = "the node's next boot is the old system"
		}
		message := fmt.Sprintf("%s failed (%s): %s; %s; osupgrade history says more", describe(d), d.Reason, d.Message, where)
		return Answer{Exit: int(fault.FailedBefore), Result: result(node.RolledBack, "failed-before", d, message)}, true
	}
	v := r.entry.Verdict
	if v == nil || v.Booted != r.booted.ID || v.AllowDowngrade != r.request.AllowDowngrade || v.AllowIDChange != r.request.AllowIDChange {
		return Answer{}, false
	}
	return Answer{Exit: v.Exit, Result: node.Result{Reason: v.Reason, Message: v.Message}}, true
}

// failed finds the request's deployment if it has failed, though it be gone by now.
func (r *run) failed() (node.Deployment, bool) {
	if d := r.status.Find(r.entry.Deployment); d != nil {
		return *d, d.State == state.Failed
	}
	for _, q := range r.status.Quarantine {
		if r.entry.Deployment != 0 && q.Digest == r.entry.Digest {
			return node.Deployment{
				ID: r.entry.Deployment, Version: q.Version, Image: r.entry.Name, Digest: q.Digest, Reason: q.Reason, Message: "it is in quarantine",
			}, true
		}
	}
	return node.Deployment{}, false
}

// mendable lists the refusals that a signature or a setting lifts with the
// digest unchanged. To judge them again costs no download.
var mendable = []string{"no-signature", "untrusted-signature", "policy", "registry-blocked", "selinux"}

// lasting returns the verdict that err is, or nil if another try may do better.
func (r *run) lasting(err error) *verdict {
	kind, reason := fault.Of(err)
	if kind != fault.Refused && kind != fault.FailedBefore || slices.Contains(mendable, reason) {
		return nil
	}
	return &verdict{
		Exit: int(kind), Reason: reason, Message: text.Clip(err.Error(), maxMessage),
		Booted: r.booted.ID, AllowDowngrade: r.request.AllowDowngrade, AllowIDChange: r.request.AllowIDChange,
	}
}

func result(outcome node.Outcome, reason string, d node.Deployment, message string) node.Result {
	return node.Result{Outcome: outcome, Reason: reason, Message: message, Deployment: d.ID, Version: d.Version, Image: d.Image, Digest: d.Digest}
}

func describe(d node.Deployment) string { return fmt.Sprintf("%s (deployment %d)", d.Version, d.ID) }
