// Package finding builds the results of doctor's checks. Each part of osupgrade reports its own.
package finding

import (
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Duty is the check that lists what the next trial requires for one duty, such as "required-login".
func Duty(name string) Check { return Check(string(Required) + "-" + name) }

// OK is a check that passes.
func OK(check Check, message string) api.Finding {
	return api.Finding{Check: string(check), Level: api.OK, Message: message}
}

// Warning is a problem that does not stop the node from upgrading or falling back.
func Warning(check Check, message, remedy string) api.Finding {
	return api.Finding{Check: string(check), Level: api.Warning, Message: message, Remedy: remedy}
}

// Fault is a problem that stops the node from upgrading or falling back.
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
