package state

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/record"
)

// Output is what programs printed for one failure: a hook, a health check, or the units that
// failed. It may hold secrets, so it is kept apart from the records, which any user reads.
type Output struct {
	Text string `json:"text,omitempty"`
	// Logs has each unit's last lines in the journal, by its name.
	Logs map[string][]string `json:"logs,omitempty"`
	Rest record.Unknown      `json:",embed"`
}

// stageOutput is where an older release joined the output of a configuration stage to its message.
const stageOutput = ", and ends: "

// SplitOutputs gives a copy of the records without any output, and the outputs by the name of their failure.
func (r Records) SplitOutputs() (Records, map[string]Output) {
	r, outputs := r.cloneFailures(), map[string]Output{}
	r.eachFailure(func(name string, message, text *string, units []Unit) {
		o := Output{Text: *text, Logs: map[string][]string{}}
		if before, printed, ok := strings.Cut(*message, stageOutput); ok && o.Text == "" {
			*message, o.Text = before, printed
		}
		for i, u := range units {
			if len(u.Log) > 0 {
				o.Logs[u.Name], units[i].Log = u.Log, nil
			}
		}
		if *text = ""; o.Text != "" || len(o.Logs) > 0 {
			outputs[name] = o
		}
	})
	return r, outputs
}

// JoinOutputs undoes SplitOutputs. What an older release has written into the records since stays.
func (r *Records) JoinOutputs(outputs map[string]Output) {
	r.eachFailure(func(name string, _, text *string, units []Unit) {
		if *text == "" {
			*text = outputs[name].Text
		}
		for i, u := range units {
			if len(u.Log) == 0 {
				units[i].Log = outputs[name].Logs[u.Name]
			}
		}
	})
}

// eachFailure visits every place that may hold an output, under a name that stays when other events go.
func (r *Records) eachFailure(visit func(name string, message, text *string, units []Unit)) {
	for i := range r.History {
		e := &r.History[i]
		visit(fmt.Sprintf("%s %s %d %s", e.Time.UTC().Format(time.RFC3339), e.Event, e.Deployment, e.Check), &e.Message, &e.Output, e.Units)
	}
	for _, d := range r.Deployments {
		if f := d.Failure; f != nil {
			visit(fmt.Sprint("deployment ", d.Info.ID), &f.Message, &f.Output, nil)
		}
	}
	if r.Reset != nil && r.Reset.Failure != nil {
		visit("reset", &r.Reset.Failure.Message, &r.Reset.Failure.Output, nil)
	}
}

// cloneFailures copies all that eachFailure can change.
func (r Records) cloneFailures() Records {
	r.History, r.Deployments = slices.Clone(r.History), slices.Clone(r.Deployments)
	for i, e := range r.History {
		r.History[i].Units = slices.Clone(e.Units)
	}
	for i, d := range r.Deployments {
		if d.Failure != nil {
			r.Deployments[i] = new(*d)
			r.Deployments[i].Failure = new(*d.Failure)
		}
	}
	if r.Reset != nil && r.Reset.Failure != nil {
		r.Reset = new(*r.Reset)
		r.Reset.Failure = new(*r.Reset.Failure)
	}
	return r
}
