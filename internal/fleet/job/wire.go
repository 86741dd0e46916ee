// Package job upgrades a node from a Kubernetes pod.
//
// The pod only asks. The work is done on the host, by the host's own osupgrade
// in a transient unit, and each run derives its answer from the disk: a
// controller that knows nothing of reboots can run it any number of times.
package job

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// The pod's release and the host's may differ, so the wire format never changes.
//
// The unit runs Program with the one argument WorkerCommand. Its standard input
// is one line with a Request, and stays open for as long as the pod is there.
// Its standard output is lines with a message each.
const (
	Program       = "/" + deployment.Binary
	WorkerCommand = "job-worker"

	wireFormat = 1
	maxLine    = 1 << 20
)

// Request is what the pod asks of the host. Unused members are omitted, because a host refuses members that it
// does not know.
type Request struct {
	Format int `json:"format"`
	// ID is the same in every rerun. Without one, the image alone names the request.
	ID string `json:"id,omitempty"`
	// If Image is empty, Tag is a tag of the repository that the host tracks.
	Image string `json:"image,omitempty"`
	Tag   string `json:"tag,omitempty"`

	StageOnly      bool `json:"stageOnly,omitzero"`
	AllowDowngrade bool `json:"allowDowngrade,omitzero"`
	Retry          bool `json:"retry,omitzero"`
	// Flags are those that override the configuration, by name.
	Flags map[string][]string `json:"flags,omitempty"`
	// Files has the content of the pod's own files, by their paths in Flags.
	Files map[string][]byte `json:"files,omitempty"`
}

// Answer is how a run ends. Its outcome is empty for an error that concerns no
// deployment.
type Answer struct {
	Exit   int        `json:"exit"`
	Result api.Result `json:"result"`
	// Back is true once a failed trial is over, and the node runs its old system again.
	Back bool `json:"back,omitzero"`
}

// Err is nil if the run succeeded.
func (a Answer) Err() error {
	if a.Exit == 0 {
		return nil
	}
	return fault.Kind(a.Exit).Wrap(reason.Code(a.Result.Reason), errors.New(a.Result.Message))
}

// Failure converts an error to an Answer.
func Failure(err error) Answer {
	kind, code := fault.Of(err)
	return Answer{Exit: int(kind), Result: api.Result{Reason: string(code), Message: err.Error()}}
}

// message is a line of the log, or an answer. The last answer counts: the host sends an early one in case the
// shutdown cuts the run short. The pod ignores unknown members.
type message struct {
	Log    string  `json:"log,omitempty"`
	Answer *Answer `json:"answer,omitempty"`
}

// Pod is the host's end of the pipes. Writes succeed even after the pod has gone.
type Pod struct {
	mu  sync.Mutex
	out *json.Encoder
	// present ends, with errPodGone, when the pod closes its pipe.
	present context.Context
}

// Accept reads the pod's request. It returns a usable Pod even with an error, so that the error can be sent.
func Accept(in io.Reader, out io.Writer) (*Pod, Request, error) {
	present, leave := context.WithCancelCause(context.Background())
	pod := &Pod{out: json.NewEncoder(out), present: present}
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxLine)
	lines.Scan()
	request, err := parseRequest(lines.Text())
	go func() {
		_, _ = io.Copy(io.Discard, in)
		leave(errPodGone)
	}()
	return pod, request, err
}

func parseRequest(line string) (Request, error) {
	var r Request
	if err := json.Unmarshal([]byte(line), &struct{}{}); err != nil {
		return r, fault.Usage.Errorf(reason.BadRequest, "%s must be started by osupgrade job, and got no request from it: %w", WorkerCommand, err)
	}
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return Request{}, TooOld(err.Error())
	}
	if r.Format != wireFormat {
		return Request{}, TooOld("the request has another format")
	}
	return r, nil
}

// TooOld refuses a request that the host understands only in part.
func TooOld(why string) error {
	return fault.Usage.Errorf(reason.HostTooOld,
		"the host's osupgrade is older than the job's (%s): leave that option out, or use the job image of the host's release", why)
}

// Write sends whole lines of the log.
func (p *Pod) Write(lines []byte) (int, error) {
	p.send(message{Log: strings.TrimSuffix(string(lines), "\n")})
	return len(lines), nil
}

// Answer replaces any earlier answer.
func (p *Pod) Answer(a Answer) { p.send(message{Answer: &a}) }

func (p *Pod) send(m message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.out.Encode(m)
}
