package flow

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist/aside"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Restoring says what a restore takes, and what it may do.
type Restoring struct {
	Take   merge.Take
	DryRun bool
	// Applications allows it to replace an application's data.
	Applications bool
}

func accessFor(dryRun bool) machine.Access {
	if dryRun {
		return machine.Read
	}
	return machine.WriteOrder
}

// Restore decides between the node's version and the image's, at and below some absolute
// paths. It changes all or nothing, and sets the node's versions aside.
func (n *Node) Restore(ctx context.Context, paths []string, how Restoring) (api.Result, error) {
	paths, err := cleanPaths(paths)
	if err != nil {
		return api.Result{}, err
	}
	return with(ctx, n, accessFor(how.DryRun), func(s *session) (api.Result, error) {
		l, err := openLocal(s)
		if err == nil && !how.DryRun {
			err = aside.On(l.data).FinishRestore()
		}
		if err == nil {
			err = l.shared.Local().CheckPaths(paths)
		}
		if err != nil {
			return api.Result{}, err
		}
		plan, err := l.shared.Local().PlanRestore(paths, how.Take)
		switch {
		case err != nil:
			return api.Result{}, err
		case len(plan.Changes) == 0 && len(plan.LeftAlone) > 0 && how.Take == merge.TakeImage:
			return api.Result{}, fault.Usage.Errorf(reason.InUse, "there is nothing to restore there but applications' data, in %s: restore replaces such a directory only if you name it",
				text.Line(text.Some(plan.LeftAlone)))
		case len(plan.Changes) == 0:
			return api.Result{Outcome: api.Unchanged, Reason: string(reason.NothingToRestore), Message: "there is nothing to restore there: the image has no other version, and what only this node has stays"}, nil
		case how.DryRun:
			r := api.Result{Outcome: api.DryRun, Reason: string(reason.WouldRestore), Actions: describeRestore(plan, how), Message: "nothing was changed"}
			if len(plan.Applications) > 0 && !how.Applications {
				r.Message += "; an application's data is replaced only with --yes"
			}
			return r, nil
		case len(plan.Applications) > 0 && !how.Applications:
			return api.Result{}, fault.Usage.Errorf(reason.InUse, "%s holds an application's data, so nothing was changed. Upgrades leave it alone, and it needs no restore. "+
				"Only if the application is stopped and is to start again from the image's files, add --yes", text.Line(text.Some(plan.Applications)))
		}
		// Offline, no boot may have brought the shared directories to this image yet.
		if !l.shared.Merged() {
			if _, err := l.shared.Merge(); err != nil {
				return api.Result{}, err
			}
			if plan, err = l.shared.Local().PlanRestore(paths, how.Take); err != nil {
				return api.Result{}, err
			}
		}
		return restore(s, l, plan, how)
	})
}

func restore(s *session, l local, plan *merge.RestorePlan, how Restoring) (api.Result, error) {
	aside, err := plan.Apply()
	if err != nil {
		return api.Result{}, err
	}
	r := api.Result{Outcome: api.Restored, Reason: string(reason.Restored), Actions: describeRestore(plan, how), SetAside: aside}
	undo := ""
	if aside != "" {
		undo = fmt.Sprintf("; what was there is set aside, and osupgrade restore --undo %s puts it back", aside)
	}
	if err := l.record(s, state.EventRestored, strings.Join(r.Actions, "; ")); err != nil {
		return api.Result{}, fmt.Errorf("the files are restored%s; but the records were not written: %w", undo, err)
	}
	r.Message = fmt.Sprintf("still held back: %d%s", s.InUse().HeldBack, undo)
	return r, nil
}

func describeRestore(plan *merge.RestorePlan, how Restoring) (actions []string) {
	verbs := map[merge.Take][2]string{
		merge.TakeImage:  {"took the image's ", "would take the image's "},
		merge.TakeRights: {"took the image's owner and permissions of ", "would take the image's owner and permissions of "},
		merge.TakeMine:   {"kept this node's ", "would keep this node's "},
	}[how.Take]
	verb := verbs[0]
	if how.DryRun {
		verb = verbs[1]
	}
	for _, c := range plan.Changes {
		action := verb + c.String()
		if c.Kind == api.InUse && how.Take == merge.TakeImage {
			action += ", whole, in place of an application's data"
		}
		actions = append(actions, action)
	}
	for _, name := range plan.LeftAlone {
		actions = append(actions, "left alone, as an application's data: "+name)
	}
	return actions
}

// UndoRestore puts back what is set aside: under one name, at some absolute paths, or with no
// argument the newest. What it replaces is set aside in turn, unless it is as the image gave it.
func (n *Node) UndoRestore(ctx context.Context, args []string, dryRun bool) (api.Result, error) {
	var name string
	if len(args) == 1 && !path.IsAbs(args[0]) {
		name, args = args[0], nil
	}
	paths, err := cleanPaths(args)
	if err != nil {
		return api.Result{}, err
	}
	return with(ctx, n, accessFor(dryRun), func(s *session) (api.Result, error) {
		l, err := openLocal(s)
		if err == nil && !dryRun {
			err = etcdir.On(l.data).Sweep(&s.State)
		}
		if err != nil {
			return api.Result{}, err
		}
		if name != "" {
			if found, only, err := aside.On(l.data).Find(&s.State, name); err != nil {
				return api.Result{}, err
			} else if found.Paths == 0 {
				return undoWhole(s, l, found, only, dryRun)
			}
		}
		plan, err := l.shared.Local().PlanUndo(name, paths)
		switch {
		case err != nil:
			return api.Result{}, err
		case len(plan.Paths) == 0:
			return api.Result{Outcome: api.Unchanged, Reason: string(reason.NothingToUndo), Message: "there is no restore to undo: osupgrade status lists what is set aside"}, nil
		case dryRun:
			return wouldUndo(plan.Name, prefixed("would put back this node's ", plan.Paths), "puts these back"), nil
		}
		displaced, err := plan.Apply()
		if err != nil {
			return api.Result{}, err
		}
		r := api.Result{Outcome: api.Restored, Reason: string(reason.PutBack), Actions: prefixed("put back this node's ", plan.Paths), Message: "what was set aside as " + plan.Name + " is back"}
		if plan.Left > 0 {
			r.Message = fmt.Sprintf("that is back; paths that stay set aside as %s: %d", plan.Name, plan.Left)
		}
		if len(displaced) > 0 {
			r.SetAside = plan.Name
			r.Message += fmt.Sprintf("; what had been written to %s since the restore is now set aside as %s", text.Some(displaced), plan.Name)
		}
		return r, l.record(s, state.EventPutBack, strings.Join(r.Actions, "; "))
	})
}

// undoWhole is for what was set aside in one piece. only lists the node's files that nothing else has.
func undoWhole(s *session, l local, aside api.Aside, only []string, dryRun bool) (api.Result, error) {
	if !aside.IsEtc() {
		return api.Result{}, fault.Usage.Errorf(reason.Usage, "%s cannot be put back as a whole: copy what you need from %s on the data partition", aside.Name, aside.Path)
	}
	actions := prefixed("only that /etc has this version of ", only)
	if dryRun {
		return wouldUndo(aside.Name, actions, "makes it the node's /etc from the next boot and sets the present one aside"), nil
	}
	action, err := useSetAsideEtc(s, l.data, s.InUse(), aside.Name)
	if err != nil {
		return api.Result{}, err
	}
	s.Log(s.InUse().Info, state.Event{Event: state.EventPutBack, Message: aside.Describe()})
	return api.Result{Outcome: api.Restored, Reason: string(reason.PutBack), Actions: []string{action}, Message: aside.Describe() + " is the node's again from its next boot"}, s.saveRecords()
}

func wouldUndo(name string, actions []string, effect string) api.Result {
	return api.Result{Outcome: api.DryRun, Reason: string(reason.WouldPutBack), Actions: actions, SetAside: name,
		Message: fmt.Sprintf("nothing was changed. osupgrade restore --undo %s %s; if none of it is needed, osupgrade prune --drop %[1]s offers to delete it", name, effect)}
}

func prefixed(prefix string, list []string) []string {
	list = slices.Clone(list)
	for i := range list {
		list[i] = prefix + list[i]
	}
	return list
}

func cleanPaths(paths []string) (clean []string, err error) {
	for _, p := range paths {
		if !path.IsAbs(p) {
			return nil, fault.Usage.Errorf(reason.Usage, "%q is not an absolute path: name it as osupgrade diff --local does", p)
		}
		clean = append(clean, path.Clean(p))
	}
	slices.Sort(clean)
	return slices.Compact(clean), nil
}
