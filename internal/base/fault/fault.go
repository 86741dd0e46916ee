// Package fault classifies errors, so that a command can give each one the
// right exit code and a stable reason.
package fault

import (
	"errors"
	"fmt"
)

// Kind is a class of error. errors.Is(err, kind) tests for it.
type Kind int

// Each kind's value is its exit code.
const (
	Failed        Kind = 1
	Usage         Kind = 2
	Refused       Kind = 3
	Later         Kind = 4
	FailedBefore  Kind = 5
	RebootPending Kind = 6
)

func (k Kind) Error() string {
	switch k {
	case Usage:
		return "wrong usage or configuration"
	case Refused:
		return "image refused"
	case Later:
		return "try later"
	case FailedBefore:
		return "image failed here before"
	case RebootPending:
		return "reboot pending"
	default:
		return "failed"
	}
}

// Wrap classifies err. The reason is a short dashed word that programs match
// on, so it never changes once released.
func (k Kind) Wrap(reason string, err error) error {
	if err == nil {
		return nil
	}
	return &classified{kind: k, reason: reason, err: err}
}

// Errorf is Wrap around fmt.Errorf.
func (k Kind) Errorf(reason, format string, args ...any) error {
	return k.Wrap(reason, fmt.Errorf(format, args...))
}

type classified struct {
	kind   Kind
	reason string
	err    error
}

func (c *classified) Error() string        { return c.err.Error() }
func (c *classified) Unwrap() error        { return c.err }
func (c *classified) Is(target error) bool { return target == error(c.kind) }

// Of returns the outermost classification of err, or Failed if it has none.
func Of(err error) (kind Kind, reason string) {
	if c, ok := errors.AsType[*classified](err); ok {
		return c.kind, c.reason
	}
	return Failed, "error"
}
