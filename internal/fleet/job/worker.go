package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/lock"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/config/channel"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Worker does the host's side of a job.
type Worker struct {
	Node *flow.Node
	// Config is loaded only to resolve a tag, so that a rerun can answer in spite of a bad file.
	Config func() (config.Config, error)
	// Reboot bypasses the host's coordinator. Whoever runs the job has already chosen the node and the time, and
	// drained the node.
	Reboot func(context.Context) error
	// Starting, if set, names what is still starting after the boot. It returns "" when all is up.
	Starting func(context.Context) string
	// Records must survive a reboot. Run need not.
	Records, Run string
	// BusyTimeout is how long another run may hold the node before the job gives up.
	BusyTimeout time.Duration
}

// run is the work on one request.
type run struct {
	*Worker
	request Request
	pod     *Pod
	memory  *memory
	entry   entry
	status  api.Status
	booted  api.Deployment
}

// Serve takes the request as far as it goes in this boot.
func (w *Worker) Serve(ctx context.Context, pod *Pod, request Request) Answer {
	answer, err := (&run{Worker: w, request: request, pod: pod}).advance(ctx)
	if err != nil && ctx.Err() != nil {
		err = fault.Later.Errorf(reason.Interrupted, "the host stopped the work, probably for a shutdown: the next run will continue")
	}
	if err != nil {
		return Failure(err)
	}
	return answer
}

func (r *run) advance(ctx context.Context) (Answer, error) {
	held, err := r.lock(ctx)
	if err != nil {
		return Answer{}, err
	}
	defer func() { _ = held.Release() }() // it was only locked, never written
	if r.memory, err = loadMemory(r.Records); err != nil {
		return Answer{}, err
	}
	r.entry = r.memory.recall(r.request)
	if err := r.readStatus(ctx); err != nil {
		return Answer{}, err
	}
	if err := r.resolve(ctx); err != nil {
		return Answer{}, err
	}
	if err := r.awaitConfirm(ctx); err != nil {
		return Answer{}, err
	}
	if answer, known := r.knownAnswer(); known {
		return answer, nil
	}
	staged, err := r.stage(ctx)
	if err == nil && staged.Outcome == api.Staged {
		err = r.awaitStart(ctx)
	}
	if err != nil || staged.Outcome == api.Unchanged || r.request.StageOnly {
		return Answer{Result: staged}, err
	}
	return r.armAndReboot(ctx, staged)
}

// lock waits for an earlier run, such as that of an evicted pod which is still finishing its download.
func (r *run) lock(ctx context.Context) (held *lock.Lock, err error) {
	// Wait in poll, which tells the pod why, and stops if the pod goes.
	err = r.poll(ctx, func() (_ string, err error) {
		if held, err = lock.Await(ctx, filepath.Join(r.Run, "job.lock"), 0); errors.Is(err, fault.Later) {
			return "waiting for an earlier job, since " + err.Error(), nil
		}
		return "", err
	})
	return held, err
}

func (r *run) readStatus(ctx context.Context) (err error) {
	if r.status, err = r.Node.RecordedStatus(ctx); err != nil {
		return err
	}
	if r.status.Booted == nil || r.status.Find(*r.status.Booted) == nil {
		return errors.New("the booted deployment is unknown: run osupgrade doctor")
	}
	r.booted = *r.status.Find(*r.status.Booted)
	return nil
}

// resolve resolves the tag on the first run of a request. Reruns use the stored digest.
func (r *run) resolve(ctx context.Context) error {
	if r.entry.Resolved != "" {
		return nil
	}
	c, err := r.Config()
	if err != nil {
		return err
	}
	name := r.request.Image
	if name == "" {
		c = c.ForTracked()
		if err := channel.CheckClusterImage(c, flow.ImageOptions(c).Trust, channel.Running{Image: r.booted.Image}); err != nil {
			return err
		}
		if name, err = retag(cmp.Or(c.Image, r.booted.Image), r.request.Tag); err != nil {
			return err
		}
	}
	resolved, err := image.Head(ctx, name, flow.ImageOptions(c))
	if err != nil {
		return err
	}
	logrus.Infof("%s is %s, and stays so for this request", name, resolved)
	r.entry.Name, r.entry.Resolved, r.entry.Time = name, resolved, time.Now().UTC().Truncate(time.Second)
	return r.memory.keep(r.entry)
}

// awaitConfirm waits while the image is on trial. The trial's deadline bounds that.
func (r *run) awaitConfirm(ctx context.Context) error {
	return r.poll(ctx, func() (string, error) {
		if err := r.readStatus(ctx); err != nil {
			return "", err
		}
		if r.booted.State != state.Trial || !r.entry.isIn(r.booted) && r.booted.Image != r.entry.Name {
			return "", nil
		}
		what := "the health checks"
		if i := slices.IndexFunc(r.status.Waiting, func(w api.Wait) bool { return w.Reason == string(agent.ReasonCheck) }); i >= 0 {
			what = r.status.Waiting[i].For
		}
		return fmt.Sprintf("%s is booted, and its confirm waits for %s", describe(r.booted), what), nil
	})
}

// awaitStart waits, before the drain, until the node has finished starting. The trial only requires what works at
// arming, so arming too early would weaken it.
func (r *run) awaitStart(ctx context.Context) error {
	if r.Starting == nil {
		return nil
	}
	return r.poll(ctx, func() (string, error) {
		if what := r.Starting(ctx); what != "" {
			return "waiting for " + what, nil
		}
		return "", nil
	})
}

// stage continues even if the pod goes, so that the next pod finds the image staged.
func (r *run) stage(ctx context.Context) (api.Result, error) {
	if d := r.status.Find(r.entry.Deployment); d != nil && d.Parent == r.booted.ID && d.Damage == "" {
		switch d.State {
		case state.Staged:
			return result(api.Staged, reason.Staged, *d, describe(*d)+" is staged"), r.remember()
		case state.Trial:
			return result(api.Armed, reason.AlreadyArmed, *d, describe(*d)+" is armed"), r.remember()
		}
	}
	if !r.retrying() {
		if err := r.Node.RepeatRefusal(ctx, r.entry.Resolved, r.request.AllowDowngrade); err != nil {
			return api.Result{}, err
		}
	}
	staged, err := r.retryWhileBusy(ctx, func() (api.Result, error) {
		return r.Node.Upgrade(ctx, flow.Request{
			Trigger: flow.Job, Image: pin(r.entry.Name, r.entry.Resolved), Name: r.entry.Name, StageOnly: true, Gentle: true,
			AllowDowngrade: r.request.AllowDowngrade, Retry: r.retrying(),
		})
	})
	if err == nil {
		r.entry.Deployment, r.entry.Digest = staged.Deployment, staged.Digest
		return staged, r.remember()
	}
	if isFinal(err) {
		err = errors.Join(err, r.remember())
	}
	return staged, err
}

// remember saves the request's entry once staging has an outcome, which uses up --retry.
func (r *run) remember() error {
	r.entry.Retried = r.entry.Retried || r.request.Retry
	// Older releases keep a refusal here, and would repeat it after a fallback although it is out of date.
	delete(r.entry.Rest, "verdict")
	return r.memory.keep(r.entry)
}

func (r *run) armAndReboot(ctx context.Context, staged api.Result) (Answer, error) {
	// Do not arm without the pod. Deleting the Job or the Plan cancels the upgrade, and the node may be in service
	// again.
	if r.pod.present.Err() != nil {
		return Answer{}, errPodGone
	}
	armed, err := r.retryWhileBusy(ctx, func() (api.Result, error) { return r.Node.Arm(ctx, staged.Deployment, flow.Job) })
	if fault.Has(err, reason.Damaged, reason.NotStaged) {
		// Forget the deployment, so that the next run stages the image again.
		r.entry.Deployment = 0
		err = errors.Join(err, r.remember())
	}
	if err != nil {
		return Answer{}, err
	}
	if c, err := r.Node.Config(""); err == nil && len(c.Reboot.Schedule.Windows) > 0 {
		logrus.Warn("reboot.windows does not apply to a job, which reboots now: give the Plan or the Job a window of its own")
	}
	pending := func(code reason.Code, why string) Answer {
		armed.Outcome, armed.Reason, armed.Bytes = api.Waiting, string(code), staged.Bytes
		armed.Message = fmt.Sprintf("%s (deployment %d) is armed, and %s; the next run after the reboot reports the result", armed.Version, armed.Deployment, why)
		return Answer{Exit: int(fault.RebootPending), Result: armed}
	}
	answer := pending(reason.RebootPending, "the node is rebooting into it")
	r.pod.Answer(answer)
	switch err := r.Reboot(ctx); {
	case err == nil || ctx.Err() != nil: // the shutdown ends this unit too
		return answer, nil
	case errors.Is(err, fault.Later):
		_, code := fault.Of(err)
		return pending(code, "the reboot is "+err.Error()), nil
	default:
		return Answer{}, fmt.Errorf("%s is armed: %w", armed.Version, err)
	}
}

// retryWhileBusy retries while the agent or the confirm unit briefly holds the node's lock. Failing at once would
// cost a new pod and its back-off each time.
func (r *run) retryWhileBusy(ctx context.Context, do func() (api.Result, error)) (result api.Result, err error) {
	deadline := time.Now().Add(r.BusyTimeout)
	err = r.poll(ctx, func() (_ string, err error) {
		result, err = do()
		if fault.Has(err, reason.Busy) && time.Now().Before(deadline) {
			return "waiting, since " + err.Error(), nil
		}
		return "", err
	})
	return result, err
}

var errPodGone = fault.Later.Errorf(reason.PodGone, "the job's pod has gone, so nothing is armed or rebooted for it: its next run will continue")

// poll stops waiting when the pod has gone, but does not interrupt a running try.
func (r *run) poll(ctx context.Context, try func() (waiting string, err error)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.pod.present, func() { cancel(errPodGone) })()
	return poll(ctx, time.Second, try)
}
