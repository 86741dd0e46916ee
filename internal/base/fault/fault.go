// Package fault classifies errors, so that a command can give each one the
// right exit code and a stable reason.
package fault

import (
	"errors"
	"fmt"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/reason"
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

// Wrap gives err this kind and a reason. It returns nil if err is nil.
func (k Kind) Wrap(code reason.Code, err error) error {
	if err == nil {
		return nil
	}
	return &classified{kind: k, code: code, err: err}
}

// Errorf is Wrap around fmt.Errorf.
func (k Kind) Errorf(code reason.Code, format string, args ...any) error {
	return k.Wrap(code, fmt.Errorf(format, args...))
}

type classified struct {
	kind Kind
	code reason.Code
	err  error
}

func (c *classified) Error() string        { return c.err.Error() }
func (c *classified) Unwrap() error        { return c.err }
func (c *classified) Is(target error) bool { return target == error(c.kind) }

// Of returns the outermost classification of err, or Failed if it has none.
func Of(err error) (Kind, reason.Code) {
	if c, ok := errors.AsType[*classified](err); ok {
		return c.kind, c.code
	}
	return Failed, reason.Error
}

// Has reports whether the reason of err, as Of gives it, is one of codes.
func Has(err error, codes ...reason.Code) bool {
	_, code := Of(err)
	return err != nil && slices.Contains(codes, code)
}
