// Package finding makes the answers to doctor's checks, which each part gives for itself.
package finding

import (
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Duty is the check that lists what a trial must find again for one duty, such as "required-login".
func Duty(name string) Check { return Check(string(Required) + "-" + name) }

// OK is a check that passes.
func OK(check Check, message string) api.Finding {
	return api.Finding{Check: string(check), Level: api.OK, Message: message}
}

// Warning is something that keeps the node neither from upgrading nor from falling back.
func Warning(check Check, message, remedy string) api.Finding {
	return api.Finding{Check: string(check), Level: api.Warning, Message: message, Remedy: remedy}
}

// Fault is something that does.
func Fault(check Check, message, remedy string) api.Finding {
	return api.Finding{Check: string(check), Level: api.Fault, Message: message, Remedy: remedy}
}

// Of is a Fault if there is an error, and else OK.
func Of(check Check, err error, ok, remedy string) api.Finding {
	if err != nil {
		return Fault(check, err.Error(), remedy)
	}
	return OK(check, ok)
}
