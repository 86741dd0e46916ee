package flow

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// History lists the node's last events, the oldest first.
func (n *Node) History(ctx context.Context) ([]api.Event, error) {
	recorded, err := with(ctx, n, machine.ReadUnlessBusy, func(s *session) ([]state.Event, error) { return s.History, nil })
	events := []api.Event{}
	for _, e := range recorded {
		event := api.Event{
			Time: e.Time, Event: string(e.Event), Deployment: e.Deployment, Version: e.Version, Image: e.Image, Digest: e.Digest,
			Reason: e.Reason, Message: e.Message, Check: e.Check, Output: e.Output, BootID: e.BootID,
		}
		for _, u := range e.Units {
			event.Units = append(event.Units, api.Unit{Name: u.Name, Log: u.Log})
		}
		if !n.Offline() {
			n.Host.Reports.CompleteEvent(ctx, &event)
		}
		events = append(events, event)
	}
	return events, err
}
