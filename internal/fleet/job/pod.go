package job

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
)

// Host is a running node, as a pod on it sees it.
type Host struct{ root string }

// FindHost refuses a root that is not the one that osupgrade booted here.
func FindHost(root string) (Host, error) { return findHost(root, "/proc/cmdline") }

func findHost(root, cmdlineFile string) (Host, error) {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return Host{}, fault.Usage.Errorf(reason.NoHost, "the host's root is not at %s: mount the hostPath / there, or give --host-root", root)
	}
	info, err := deployment.Read(root)
	if errors.Is(err, fs.ErrNotExist) {
		return Host{}, fault.Usage.Errorf(reason.NotANode,
			"osupgrade did not install the system at %s: keep this node out of the job's selector, or run osupgrade adopt IMAGE on it", root)
	}
	// If this release cannot parse the deployment's description, let the host's own osupgrade decide.
	if err != nil && !errors.Is(err, record.ErrNewer) && !errors.Is(err, record.ErrDamaged) {
		return Host{}, fmt.Errorf("cannot tell which system is at %s: %w", root, err)
	}
	cmdline, errCmdline := os.ReadFile(cmdlineFile)
	if errCmdline != nil {
		return Host{}, fmt.Errorf("cannot tell which system this machine booted: %w", errCmdline)
	}
	if !slices.ContainsFunc(strings.Fields(string(cmdline)), func(arg string) bool {
		id, ours := strings.CutPrefix(arg, "osupgrade.deployment=")
		return ours && (err != nil || id == strconv.Itoa(info.ID))
	}) {
		return Host{}, fault.Usage.Errorf(reason.NotANode, "the system at %s is not the one that osupgrade booted this machine into", root)
	}
	return Host{root}, nil
}

// Ask sends the request to the host, copies the host's log, and returns its answer.
func (h Host) Ask(ctx context.Context, request Request, log io.Writer) Answer {
	unit := "osupgrade-job-" + strings.ToLower(rand.Text()[:8]) + ".service"
	return ask(ctx, request, log, unit, func(stdin, stdout *os.File) error {
		return startUnit(ctx, h.root, unit, stdin, stdout)
	})
}

// ask uses only pipes, and no file on the host. They carry the request, the log and the answer. A closed pipe
// tells each side that the other has gone.
func ask(ctx context.Context, request Request, log io.Writer, unit string, start func(stdin, stdout *os.File) error) Answer {
	stdin, toHost, err := os.Pipe()
	if err != nil {
		return Failure(err)
	}
	defer toHost.Close()
	fromHost, stdout, err := os.Pipe()
	if err != nil {
		return Failure(errors.Join(err, stdin.Close()))
	}
	defer fromHost.Close()
	if err := errors.Join(start(stdin, stdout), stdin.Close(), stdout.Close()); err != nil {
		return Failure(err)
	}
	logrus.Infof("the work runs on the host, in %s", unit)
	// If this fails the worker has gone, which the missing answer reports.
	go func() { _ = json.NewEncoder(toHost).Encode(request) }()
	defer context.AfterFunc(ctx, func() { _ = fromHost.Close() })()

	switch answer := listen(fromHost, log); {
	case answer != nil:
		return *answer
	case ctx.Err() != nil:
		return Failure(fault.Later.Errorf(reason.Interrupted, "the pod was stopped: the host finishes any download, and the next run will continue"))
	default:
		return Failure(fault.Failed.Errorf(reason.NoAnswer, "the host's osupgrade ended without an answer: see journalctl -u %s on the node", unit))
	}
}

func listen(in io.Reader, log io.Writer) (answer *Answer) {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		var m message
		if json.Unmarshal(lines.Bytes(), &m) != nil {
			m = message{Log: lines.Text()}
		}
		if m.Log != "" {
			fmt.Fprintln(log, text.Block(m.Log))
		}
		// A missing exit code also decodes to 0, so a success must have an outcome.
		if a := m.Answer; a != nil && a.Exit >= 0 && a.Exit < 126 && (a.Exit != 0 || a.Result.Outcome != "") {
			answer = a
		}
	}
	return answer
}

// Terminate writes the answer to the pod's termination message file. Outside a pod that file does not exist, and
// is not created.
func (a Answer) Terminate(file string) error {
	const kubeletLimit = 4096
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_TRUNC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Shorten the message here. The kubelet would keep only its end, and the reason is at its start.
	message := text.Block(a.Result.Reason + ": " + a.Result.Message)
	_, err = f.WriteString(strings.ToValidUTF8(message[:min(len(message), kubeletLimit)], ""))
	return errors.Join(err, f.Close())
}
