package flow

import (
	"context"
	"fmt"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/persist/aside"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Drop deletes something that is set aside. Without yes it fails, with a list of what would be lost.
func (n *Node) Drop(ctx context.Context, name string, yes bool) (api.Result, error) {
	return with(ctx, n, accessFor(!yes), func(s *session) (api.Result, error) {
		data, err := s.openData()
		if err == nil && yes {
			err = etcdir.On(data).Sweep(&s.State)
		}
		if err != nil {
			return api.Result{}, err
		}
		return drop(s, data, name, yes)
	})
}

// DropEtc is Drop for a whole /etc.
func (n *Node) DropEtc(ctx context.Context, name string) (api.Result, error) {
	return with(ctx, n, machine.WriteOrder, func(s *session) (api.Result, error) {
		data, err := s.openData()
		if err == nil {
			err = etcdir.On(data).Sweep(&s.State)
		}
		if err == nil {
			_, err = aside.On(data).FindEtc(name)
		}
		if err != nil {
			return api.Result{}, err
		}
		return drop(s, data, name, true)
	})
}

func drop(s *session, data persist.Dir, name string, yes bool) (api.Result, error) {
	found, paths, err := aside.On(data).Find(&s.State, name)
	if err != nil {
		return api.Result{}, err
	}
	if !yes {
		list := ""
		for _, p := range paths {
			list += "\n  " + text.Line(p)
		}
		if list != "" {
			list = ", with the only copy of:" + list
		}
		return api.Result{}, fault.Usage.Errorf(reason.NotApproved, "this would delete %s, in %s on the data partition%s\nAdd --yes if that is meant", found.Describe(), found.Path, list)
	}
	if err := aside.On(data).Drop(name); err != nil {
		return api.Result{}, err
	}
	r := api.Result{Outcome: api.Pruned, Reason: string(reason.Pruned), Actions: prefixed("deleted the set-aside copy of ", paths), Message: fmt.Sprintf("%s is deleted: %s", name, found.Describe())}
	s.Log(s.InUse().Info, state.Event{Event: state.EventDropped, Message: r.Message})
	return r, s.saveRecords()
}

// asideFinding has a remedy that changes nothing, since only a person knows whether the files are needed.
func asideFinding(aside api.Aside) api.Finding {
	remedy := fmt.Sprintf("osupgrade restore --dry-run --undo %s lists what it holds, and how to put it back or delete it", aside.Name)
	switch {
	case aside.Cause == api.AsideUnclaimed:
		remedy += fmt.Sprintf(". If it has this node's latest settings: osupgrade repair --use-etc %s", aside.Name)
	case !aside.IsEtc() && aside.Paths == 0:
		remedy = fmt.Sprintf("look in %s on the data partition; osupgrade prune --drop %s offers to delete it", aside.Path, aside.Name)
	}
	return finding.Warning(finding.SetAside, fmt.Sprintf("%s is set aside as %s", aside.Describe(), aside.Name), remedy)
}
