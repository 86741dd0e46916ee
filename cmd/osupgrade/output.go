package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// answer prints a command's one result, in the form that was asked for.
func answer[T any](a *app, value T, forPeople string) error {
	a.progress.Stop()
	a.answered = true
	out := cmp.Or(a.answerTo, os.Stdout)
	if !a.json {
		_, err := fmt.Fprint(out, forPeople)
		return err
	}
	encoded, err := encodeAnswer(value)
	if err == nil {
		_, err = out.Write(encoded)
	}
	return err
}

// report prints the result of a command that changes something, unless it failed.
func (a *app) report(r api.Result, err error) error {
	if err != nil {
		return err
	}
	return answer(a, r, display.Result(r))
}

// fail is the one place where an error is printed. It returns the exit code.
func (a *app) fail(err error) int {
	logrus.Error(err)
	if a.json && !a.answered {
		// If stdout cannot be written either, the exit code still reports the error.
		_ = answer(a, failed(api.Result{}, err), "")
	}
	kind, _ := fault.Of(err)
	return int(kind)
}

// failed fills in the outcome, reason and message of r from err.
func failed(r api.Result, err error) api.Result {
	kind, reason := fault.Of(err)
	switch r.Outcome, r.Reason, r.Message = api.Errored, string(reason), err.Error(); kind {
	case fault.Refused, fault.FailedBefore:
		r.Outcome = api.Refused
	case fault.Later, fault.RebootPending:
		r.Outcome = api.Waiting
	}
	return r
}

func wantsJSON(args []string) bool {
	return slices.Contains(args, "--json") || slices.Contains(args, "--json=true")
}

type logFormat struct{}

func (logFormat) Format(e *logrus.Entry) ([]byte, error) {
	prefix := ""
	if e.Level != logrus.InfoLevel {
		prefix = e.Level.String() + ": "
	}
	return []byte(prefix + text.Block(display.Remedies.Complete(e.Message)) + "\n"), nil
}
