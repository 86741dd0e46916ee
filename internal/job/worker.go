package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/lock"
	"github.com/osupgrade/osupgrade/internal/node"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/text"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// Node is the part of the flow that the job drives.
type Node interface {
	Peek(context.Context) (node.Status, error)
	Upgrade(context.Context, node.Request) (node.Result, error)
	Arm(ctx context.Context, id int, trigger node.Trigger) (node.Result, error)
}

// Worker does the host's side of a job.
type Worker struct {
	Node Node
	// Config is loaded only to resolve a tag, so that a bad file hides no verdict.
	Config func() (config.Config, error)
	// Reboot is not the host's coordinator: whoever runs the job has chosen the
	// node and the time, and has drained it.
	Reboot func(context.Context) error
	// Records is a directory that outlives the boot; Run need not.
	Records, Run string
	// Patience is how long another run may hold the node before the job gives up.
	Patience time.Duration
}

// run is one request on its way.
type run struct {
	*Worker
	request Request
	pod     *Pod
	memory  *memory
	entry   entry
	status  node.Status
	booted  node.Deployment
}

// Serve takes the request as far as it goes in this boot.
func (w *Worker) Serve(ctx context.Context, pod *Pod, request Request) Answer {
	r := &run{Worker: w, request: request, pod: pod}
	held, err := r.lock(ctx)
	if err != nil {
		return Failure(err)
	}
	defer func() { _ = held.Release() }() // it was only locked, never written
	if r.memory, err = loadMemory(w.Records); err != nil {
		return Failure(err)
	}
	r.entry = r.memory.recall(request)
	answer, err := r.advance(ctx)
	if err != nil && ctx.Err() != nil {
		return Failure(fault.Later.Errorf("interrupted", "the host stopped the work, as a shutdown does: the next run goes on from here"))
	}
	if err != nil {
		return Failure(err)
	}
	return answer
}

func (r *run) advance(ctx context.Context) (Answer, error) {
	if err := r.look(ctx); err != nil {
		return Answer{}, err
	}
	if err := r.resolve(ctx); err != nil {
		return Answer{}, err
	}
	if err := r.awaitConfirm(ctx); err != nil {
		return Answer{}, err
	}
	if answer, known := r.verdict(); known {
		return answer, nil
	}
	staged, err := r.stage(ctx)
	if err != nil || staged.Outcome == node.Unchanged || r.request.StageOnly {
		return Answer{Result: staged}, err
	}
	return r.armAndReboot(ctx, staged)
}

// lock queues behind the run of an evicted pod, which finishes its download.
func (r *run) lock(ctx context.Context) (*lock.Lock, error) {
	path := filepath.Join(r.Run, "job.lock")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, err
	}
	for told := false; ; told = true {
		held, err := lock.Exclusive(ctx, path)
		if !errors.Is(err, fault.Later) {
			return held, err
		}
		if !told {
			logrus.Infof("waiting for an earlier job, since %v", err)
		}
		if err := r.pause(ctx); err != nil {
			return nil, err
		}
	}
}

func (r *run) look(ctx context.Context) (err error) {
	if r.status, err = r.Node.Peek(ctx); err != nil {
		return err
	}
	if r.status.Booted == nil || r.status.Find(*r.status.Booted) == nil {
		return errors.New("the booted deployment is unknown: run osupgrade doctor")
	}
	r.booted = *r.status.Find(*r.status.Booted)
	return nil
}

// resolve asks for the tag once in the life of a request.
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
		if name, err = retag(cmp.Or(c.Image, r.booted.Image), r.request.Tag); err != nil {
			return err
		}
	}
	resolved, err := image.Head(ctx, name, node.ImageOptions(c))
	if err != nil {
		return err
	}
	logrus.Infof("%s is %s, and stays so for this request", name, resolved)
	r.entry.Name, r.entry.Resolved, r.entry.Time = name, resolved, time.Now().UTC().Truncate(time.Second)
	return r.memory.keep(r.entry)
}

// awaitConfirm waits while the image is on trial. The trial's deadline bounds that.
func (r *run) awaitConfirm(ctx context.Context) error {
	told := ""
	for r.booted.State == state.Trial && (r.entry.has(r.booted) || r.booted.Image == r.entry.Name) {
		what := "the health checks"
		if i := slices.IndexFunc(r.status.Waiting, func(w node.Wait) bool { return w.Reason == "check" }); i >= 0 {
			what = r.status.Waiting[i].For
		}
		if what != told {
			logrus.Infof("%s is booted, and its confirm waits for %s", describe(r.booted), what)
		}
		told = what
		if err := r.pause(ctx); err != nil {
			return err
		}
		if err := r.look(ctx); err != nil {
			return err
		}
	}
	return nil
}

// stage goes on when the pod has gone, so that the next finds the work done.
func (r *run) stage(ctx context.Context) (node.Result, error) {
	if d := r.status.Find(r.entry.Deployment); d != nil && d.Parent == r.booted.ID && d.Damage == "" {
		switch d.State {
		case state.Staged:
			return result(node.Staged, "staged", *d, describe(*d)+" is staged"), r.remember(nil)
		case state.Trial:
			return result(node.Armed, "already-armed", *d, describe(*d)+" is armed"), r.remember(nil)
		}
	}
	staged, err := r.patiently(ctx, func() (node.Result, error) {
		return r.Node.Upgrade(ctx, node.Request{
			Trigger: node.Job, Image: pin(r.entry.Name, r.entry.Resolved), Name: r.entry.Name, StageOnly: true, Gentle: true,
			AllowDowngrade: r.request.AllowDowngrade, AllowIDChange: r.request.AllowIDChange, Retry: r.retrying(),
		})
	})
	if err == nil {
		r.entry.Deployment, r.entry.Digest = staged.Deployment, staged.Digest
		return staged, r.remember(nil)
	}
	if refusal := r.lasting(err); refusal != nil {
		err = errors.Join(err, r.remember(refusal))
	}
	return staged, err
}

func (r *run) remember(v *verdict) error {
	r.entry.Verdict, r.entry.Retried = v, r.entry.Retried || r.request.Retry
	return r.memory.keep(r.entry)
}

func (r *run) armAndReboot(ctx context.Context, staged node.Result) (Answer, error) {
	// Deleting the Job or the Plan calls the upgrade off, and the node may be in service again.
	if r.pod.left() {
		return Answer{}, errPodGone
	}
	armed, err := r.patiently(ctx, func() (node.Result, error) { return r.Node.Arm(ctx, staged.Deployment, node.Job) })
	if _, reason := fault.Of(err); reason == "damaged" || reason == "not-staged" {
		// The next run has the flow write it anew.
		r.entry.Deployment = 0
		err = errors.Join(err, r.remember(nil))
	}
	if err != nil {
		return Answer{}, err
	}
	pending := func(reason, why string) Answer {
		armed.Outcome, armed.Reason, armed.Bytes = waiting, reason, staged.Bytes
		armed.Message = fmt.Sprintf("%s (deployment %d) is armed, and %s; a run after the reboot says how it went", armed.Version, armed.Deployment, why)
		return Answer{Exit: int(fault.RebootPending), Result: armed}
	}
	answer := pending("reboot-pending", "the node is rebooting into it")
	r.pod.Answer(answer)
	switch err := r.Reboot(ctx); {
	case err == nil || ctx.Err() != nil: // the shutdown ends this unit too
		return answer, nil
	case errors.Is(err, fault.Later):
		_, reason := fault.Of(err)
		return pending(reason, "the reboot is "+err.Error()), nil
	default:
		return Answer{}, fmt.Errorf("%s is armed: %w", armed.Version, err)
	}
}

// patiently outlasts the brief holds of the agent and the confirm, each of
// which would else cost a pod and its back-off.
func (r *run) patiently(ctx context.Context, do func() (node.Result, error)) (node.Result, error) {
	for start := time.Now(); ; {
		result, err := do()
		if _, reason := fault.Of(err); reason != "busy" || time.Since(start) >= r.Patience {
			return result, err
		}
		if err := r.pause(ctx); err != nil {
			return result, err
		}
	}
}

var errPodGone = fault.Later.Errorf("pod-gone", "the job's pod has gone, so nothing is armed or rebooted for it: its next run goes on from here")

func (r *run) pause(ctx context.Context) error {
	select {
	case <-time.After(time.Second):
		return nil
	case <-r.pod.gone:
		return errPodGone
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// LogProgress returns a node's Progress that suits a log.
func LogProgress() func(image.Progress) {
	var last time.Time
	return func(p image.Progress) {
		if time.Since(last) >= 5*time.Second {
			logrus.Infof("read %s of %s", text.Bytes(p.Done), text.Bytes(p.Total))
			last = time.Now()
		}
	}
}
