package job

import (
	"fmt"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// isIn reports whether the deployment holds the request's image.
func (e entry) isIn(d api.Deployment) bool {
	return d.Digest != "" && (d.Digest == e.Digest || d.Digest == e.Resolved)
}

func (r *run) retrying() bool { return r.request.Retry && !r.entry.Retried }

// knownAnswer returns the answer to a request that has already ended. It uses only what is on the disk.
func (r *run) knownAnswer() (Answer, bool) {
	// An older deployment of the same digest does not count: it has other kernel arguments.
	if e := r.entry; e.Deployment != 0 && r.booted.ID >= e.Deployment && e.isIn(r.booted) && r.booted.State == state.Good {
		return Answer{Result: result(api.Confirmed, reason.Confirmed, r.booted, describe(r.booted)+" is booted and confirmed")}, true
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
		return Answer{Exit: int(fault.FailedBefore), Result: result(api.RolledBack, reason.FailedBefore, d, message), Back: r.booted.State != state.Failed}, true
	}
	return Answer{}, false
}

// failed finds the request's deployment if it has failed, even if it was removed since.
func (r *run) failed() (api.Deployment, bool) {
	if d := r.status.Find(r.entry.Deployment); d != nil {
		return *d, d.State == state.Failed && (d.Reason != state.NoVerdict || d.ID == r.booted.ID)
	}
	for _, q := range r.status.Quarantine {
		if r.entry.Deployment != 0 && q.Digest == r.entry.Digest {
			return api.Deployment{
				ID: r.entry.Deployment, Version: q.Version, Image: r.entry.Name, Digest: q.Digest, Reason: q.Reason, Message: "it is in quarantine",
			}, true
		}
	}
	return api.Deployment{}, false
}

// isFinal reports whether staging has ended with a verdict on the image, which another run would only repeat.
func isFinal(err error) bool {
	kind, code := fault.Of(err)
	return kind == fault.FailedBefore || kind == fault.Refused && state.RefusesImage(code)
}

func result(outcome api.Outcome, code reason.Code, d api.Deployment, message string) api.Result {
	return api.Result{Outcome: outcome, Reason: string(code), Message: message, Deployment: d.ID, Version: d.Version, Image: d.Image, Digest: d.Digest}
}

func describe(d api.Deployment) string { return fmt.Sprintf("%s (deployment %d)", d.Version, d.ID) }
