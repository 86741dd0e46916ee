package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func (a *app) adoptCommand() *cobra.Command {
	var (
		o                 node.AdoptOptions
		undo, finish, yes bool
	)
	cmd := &cobra.Command{
		Use:   "adopt [IMAGE] | --undo | --finish",
		Short: "Turn this running machine into a node, with its old system as the fallback",
		Long: `Turn this running machine into a node, with its old system as the fallback.

Nothing is repartitioned. The machine's settings come along, and you say what becomes
of its services' data. If the image does not come up with the same addresses, logins
and services, the machine returns to its old system by itself.

On a node that is adopted already, --share and --carry work without an image.

It shows the plan, and without --yes it asks.`,
		Example: `  osupgrade adopt registry.example/os/node:1.5 --dry-run
  osupgrade adopt registry.example/os/node:1.5 --share /var/lib/postgresql --reboot`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			amend := len(args) == 0 && len(o.Share)+len(o.Carry) > 0
			if !amend && (undo || finish) == (len(args) == 1) {
				return fault.Usage.Errorf(reason.Usage, "name an image, or give --undo or --finish")
			}
			if !yes {
				o.Approve = func(plan api.Plan) error { return a.askAbout(cmd.Context(), plan) }
			} else if !undo && !finish && !a.json {
				o.Approve = func(plan api.Plan) error { a.showPlan(plan); return nil }
			}
			switch {
			case undo:
				return a.report(a.node().UndoAdoption(cmd.Context(), o.PlanOptions))
			case finish:
				return a.report(a.node().FinishAdoption(cmd.Context(), o.PlanOptions))
			case amend:
				return a.report(a.node().AmendAdoption(cmd.Context(), o))
			}
			r, err := a.node().Adopt(cmd.Context(), args[0], o)
			if err != nil && r.Plan != nil {
				return a.reportObstacles(cmd, r, err)
			}
			return a.report(r, err)
		},
	}
	flags := a.pulling(cmd).Flags()
	flags.StringArrayVar(&o.Share, "share", nil, "let the node use this `DIR` of the old system without copying it, like /home, /root and /srv (repeatable)")
	flags.StringArrayVar(&o.Carry, "carry", nil, "give the node a copy of this `FILE` or directory; outside /etc it is made at the next boot (repeatable)")
	flags.StringArrayVar(&o.Leave, "leave", nil, "go on without this `PATH|UNIT` of the old system (repeatable)")
	flags.BoolVar(&o.DryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVar(&o.Reboot, "reboot", false, "reboot at once, after draining a Kubernetes node")
	flags.BoolVar(&o.Retry, "retry", false, "give an image that failed here another trial")
	flags.BoolVar(&yes, "yes", false, "do not ask")
	flags.BoolVar(&undo, "undo", false, "return the machine to its old system, and delete the node")
	flags.BoolVar(&finish, "finish", false, "remove the old system for good, by deleting the files of its packages")
	flags.StringVar(&a.disk, "disk", "", "with --undo: act on this block device or image `FILE`, from a rescue system")
	for _, pair := range [][]string{{"undo", "finish"}, {"dry-run", "reboot"}, {"disk", "reboot"}, {"disk", "finish"}} {
		cmd.MarkFlagsMutuallyExclusive(pair...)
	}
	for _, forImage := range []string{"share", "carry", "leave", "retry"} {
		cmd.MarkFlagsMutuallyExclusive(forImage, "undo", "finish")
	}
	return cmd
}

// reportObstacles prints the plan, which has the obstacles in full, and returns an error that only sums them up.
func (a *app) reportObstacles(cmd *cobra.Command, r api.Result, err error) error {
	if r.Plan.Command != "" {
		r.Plan.Command += otherFlags(cmd.Flags())
	}
	var reasons []string
	for _, o := range r.Plan.Obstacles {
		if !slices.Contains(reasons, o.Reason) {
			reasons = append(reasons, o.Reason)
		}
	}
	kind, code := fault.Of(err)
	return errors.Join(
		kind.Errorf(code, "nothing was changed, because of the obstacles in the plan (%s)", strings.Join(reasons, ", ")),
		answer(a, failed(r, err), display.Plan(*r.Plan)))
}

// otherFlags repeats the flags that were given, apart from those that the plan's command has already. The
// command that follows a dry run is a real one, and asks first.
func otherFlags(flags *pflag.FlagSet) (words string) {
	omitted := []string{"share", "carry", "leave", "dry-run", "json"}
	if flags.Changed("dry-run") {
		omitted = append(omitted, "yes")
	}
	flags.Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, isList := f.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		}
		for _, value := range values {
			switch {
			case slices.Contains(omitted, f.Name):
			case value == f.NoOptDefVal && value != "":
				words += " --" + f.Name
			default:
				words += " --" + f.Name + "=" + text.Shell(value)
			}
		}
	})
	return words
}

func (a *app) showPlan(plan api.Plan) {
	a.progress.Stop()
	fmt.Fprint(os.Stderr, display.Plan(plan))
}

// askAbout shows a plan, and fails unless a person agrees to it.
func (a *app) askAbout(ctx context.Context, plan api.Plan) error {
	a.showPlan(plan)
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return fault.Usage.Errorf(reason.NotApproved, "there is no terminal to ask on, so nothing was changed: add --yes to carry this plan out")
	}
	fmt.Fprint(os.Stderr, "\nGo ahead? [y/N] ")
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case reply := <-typed:
		if !slices.Contains([]string{"y", "yes"}, reply) {
			return fault.Failed.Errorf(reason.NotApproved, "nothing was changed")
		}
		return nil
	}
}
