package fault

import "errors"

// printer is the error of an outside program, such as a hook. The program's output may hold a secret, so it is
// kept out of the error's text, which ends up in world-readable records and in the cluster.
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

// WithOutput attaches a program's output to its error. Only Output reveals it.
func WithOutput(err error, output string) error { return withOutput{err, output} }

// Output returns what the program behind an error printed, or "". Show it only to root.
func Output(err error) string {
	if p, ok := errors.AsType[printer](err); ok {
		return p.Printed()
	}
	return ""
}
