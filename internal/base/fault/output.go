package fault

import "errors"

// printer is an error of an outside program, such as a hook. What that printed may hold a secret,
// so it is no part of the error's text, which goes to records that any user reads and to the cluster.
type printer interface {
	error
	Printed() string
}

type withOutput struct {
	error
	output string
}

func (w withOutput) Unwrap() error   { return w.error }
func (w withOutput) Printed() string { return w.output }

// WithOutput adds what a program printed to its error, for Output alone to show.
func WithOutput(err error, output string) error { return withOutput{err, output} }

// Output gives what the program behind an error printed, or "". It is for root's eyes only.
func Output(err error) string {
	if p, ok := errors.AsType[printer](err); ok {
		return p.Printed()
	}
	return ""
}
