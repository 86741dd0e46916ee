package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/pkg/node"
)

func (a *app) resetCommand() *cobra.Command {
	var (
		o           node.ResetOptions
		yes, cancel bool
	)
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Return /etc and the shared directories to the image's at the next boot, with a new identity",
		Long: `Return /etc and the shared directories to the image's at the next boot, with a new identity.

It keeps osupgrade's settings, the credentials that they name, and what --keep names.
Files that install seeded return to what was seeded. The old state is deleted once
the fresh system is healthy; otherwise the node goes back to it.

Without --yes it lists what it would remove, and changes nothing.`,
		Example: "  osupgrade reset --keep /var/lib/postgresql --yes --reboot",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cancel {
				return a.report(a.node().CancelReset(cmd.Context()))
			}
			unapproved := !yes && !o.DryRun
			o.DryRun = o.DryRun || unapproved
			r, err := a.node().Reset(cmd.Context(), o)
			if err != nil || !unapproved {
				return a.report(r, err)
			}
			err = fault.Usage.Errorf(reason.NotApproved, "nothing was changed: add --yes to carry this plan out")
			return errors.Join(err, answer(a, failed(r, err), display.Plan(*r.Plan)))
		},
	}
	flags := a.offline(cmd).Flags()
	flags.StringArrayVar(&o.Keep, "keep", nil, "keep this `PATH` in /etc or a shared directory (repeatable)")
	flags.BoolVar(&yes, "yes", false, "do the reset")
	flags.BoolVar(&o.DryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVar(&o.Reboot, "reboot", false, "reboot at once, with no coordinator")
	flags.BoolVar(&cancel, "cancel", false, "cancel a reset, at any time until the fresh system is healthy")
	for _, pair := range [][]string{{"reboot", "disk"}, {"reboot", "dry-run"}, {"cancel", "keep"}, {"cancel", "dry-run"}, {"cancel", "reboot"}} {
		cmd.MarkFlagsMutuallyExclusive(pair...)
	}
	return cmd
}
