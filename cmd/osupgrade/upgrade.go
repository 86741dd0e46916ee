package main

import (
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/pkg/node"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/internal/base/fault"
)

func (a *app) upgradeCommand() *cobra.Command {
	var o node.UpgradeOptions
	cmd := &cobra.Command{
		Use:   "upgrade [IMAGE]",
		Short: "Stage an image, and arm it for a trial at the next boot",
		Long: `Stage an image, and arm it for a trial at the next boot.

Naming an image pauses the agent's tracking. With no image, the tracked one is
taken and tracking resumes.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.report(a.node().Upgrade(cmd.Context(), strings.Join(args, ""), o))
		},
	}
	flags := a.offline(a.pulling(cmd)).Flags()
	flags.BoolVar(&o.StageOnly, "stage-only", false, "write and verify the image, but do not arm it")
	flags.BoolVar(&o.Reboot, "reboot", false, "reboot into it, as osupgrade reboot does")
	flags.BoolVar(&o.DryRun, "dry-run", false, "show what would change, and change nothing")
	flags.BoolVar(&o.AllowDowngrade, "allow-downgrade", false, "accept an older version")
	flags.BoolVar(&o.Retry, "retry", false, "give an image that failed here another trial")
	flags.BoolVar(&o.Reinstall, "reinstall", false, "write a fresh copy even of the current image; IMAGE then defaults to that")
	for _, other := range []string{"stage-only", "dry-run", "disk"} {
		cmd.MarkFlagsMutuallyExclusive("reboot", other)
	}
	return cmd
}

func (a *app) confirmCommand() *cobra.Command {
	var o node.ConfirmOptions
	cmd := &cobra.Command{
		Use:   "confirm",
		Short: "Run the health checks, then mark the booted trial good",
		Long: `Run the health checks, then mark the booted trial good.

A trial does this by itself. If you run it and a check fails, nothing changes.
With --disk no check can run, so the armed trial is marked good unchecked.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.report(a.node().Confirm(cmd.Context(), o))
		},
	}
	a.offline(cmd).Flags().BoolVar(&o.Wait, "wait", false, "retry the checks until health.timeout, and then fall back and reboot")
	cmd.MarkFlagsMutuallyExclusive("wait", "disk")
	return cmd
}

func (a *app) rollbackCommand() *cobra.Command {
	var o node.RollbackOptions
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Go back to the previous system, or cancel a pending upgrade",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := positive(cmd, "to", o.To); err != nil {
				return err
			}
			return a.report(a.node().Rollback(cmd.Context(), o))
		},
	}
	a.offline(cmd).Flags().IntVar(&o.To, "to", 0, "go to the good deployment `N`")
	cmd.Flags().BoolVar(&o.Reboot, "reboot", false, "reboot into it, as osupgrade reboot does")
	cmd.MarkFlagsMutuallyExclusive("reboot", "disk")
	return cmd
}

func (a *app) pruneCommand() *cobra.Command {
	var (
		keep          int
		drop, dropEtc string
		yes           bool
	)
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove failed deployments, old good ones and unfinished downloads",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := positive(cmd, "keep", keep); err != nil {
				return err
			}
			if cmd.Flags().Changed("drop") {
				return a.report(a.node().Drop(cmd.Context(), drop, node.DropOptions{Yes: yes}))
			} else if cmd.Flags().Changed("drop-etc") {
				return a.report(a.node().DropEtc(cmd.Context(), dropEtc))
			}
			return a.report(a.node().Prune(cmd.Context(), keep))
		},
	}
	a.offline(cmd).Flags().IntVar(&keep, "keep", 0, "keep `N` good deployments (default: keep in the configuration)")
	cmd.Flags().StringVar(&dropEtc, "drop-etc", "", "only delete the /etc that was set aside as `NAME`")
	cmd.Flags().StringVar(&drop, "drop", "", "only delete what was set aside as `NAME`")
	cmd.Flags().BoolVar(&yes, "yes", false, "allow --drop, which otherwise only lists what would be lost")
	cmd.MarkFlagsMutuallyExclusive("keep", "drop", "drop-etc")
	return cmd
}

// positive refuses a value below 1, because 0 would be read as "the flag was not given".
func positive(cmd *cobra.Command, flag string, value int) error {
	if cmd.Flags().Changed(flag) && value < 1 {
		return fault.Usage.Errorf(reason.Usage, "--%s is %d, and must be 1 or more", flag, value)
	}
	return nil
}
