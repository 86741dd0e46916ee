package main

import (
	"github.com/osupgrade/osupgrade/pkg/node"

	"github.com/spf13/cobra"
)

func (a *app) rebootCommand() *cobra.Command {
	var (
		o      node.RebootOptions
		cancel bool
	)
	cmd := &cobra.Command{
		Use:   "reboot",
		Short: "Reboot in turn: wait for the window and the lock, drain, and arm what is staged",
		Long: `Reboot in turn: wait for the window and the lock, drain, and arm what is staged.

If it has to wait for anything but the drain, it exits 4 and the agent
completes the reboot.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cancel {
				return a.report(a.node().CancelReboot(cmd.Context()))
			}
			return a.report(a.node().Reboot(cmd.Context(), o))
		},
	}
	cmd.Flags().BoolVar(&o.Now, "now", false, "skip the window, the lock and the drain")
	cmd.Flags().BoolVar(&o.Wait, "wait", false, "wait until the reboot, however long that takes")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "cancel a reboot that is still waiting")
	cmd.MarkFlagsMutuallyExclusive("now", "wait", "cancel")
	return cmd
}
