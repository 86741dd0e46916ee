package main

import (
	"slices"
	"strconv"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/pkg/node"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func (a *app) verifyCommand() *cobra.Command {
	return a.offline(&cobra.Command{
		Use:   "verify [DEPLOYMENT]",
		Short: "Check deployments against their indexes, and list changed, missing and extra files",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			id := 0
			if len(args) > 0 {
				if id, err = strconv.Atoi(args[0]); err != nil || id < 1 {
					return fault.Usage.Errorf(reason.Usage, "%q is not a deployment's number: osupgrade status lists them", args[0])
				}
			}
			verdicts, err := a.node().Verify(cmd.Context(), id)
			if err != nil {
				return err
			}
			ok := !slices.ContainsFunc(verdicts, func(v api.Verdict) bool { return !v.OK })
			err = answer(a, struct {
				OK          bool          `json:"ok"`
				Deployments []api.Verdict `json:"deployments"`
			}{ok, verdicts}, display.Verdicts(verdicts))
			if !ok {
				return fault.Failed.Errorf(reason.Damaged, "a deployment is damaged: osupgrade upgrade --reinstall writes a fresh copy of the current one")
			}
			return err
		},
	})
}

func (a *app) doctorCommand() *cobra.Command {
	return a.offline(&cobra.Command{
		Use:   "doctor",
		Short: "Say whether this node can upgrade and fall back, with a remedy for each fault",
		Long: `Say whether this node can upgrade and fall back, with a remedy for each fault.
For root, also list the services, mounts, ports and data that the next trial requires.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings, err := a.node().Doctor(cmd.Context())
			if err != nil {
				return err
			}
			ok := !slices.ContainsFunc(findings, func(f api.Finding) bool { return f.Level == api.Fault })
			err = answer(a, struct {
				OK       bool          `json:"ok"`
				Findings []api.Finding `json:"findings"`
			}{ok, findings}, display.Findings(findings))
			if !ok {
				return fault.Failed.Errorf(reason.Faulty, "this node cannot safely upgrade and fall back: see the remedies")
			}
			return err
		},
	})
}

func (a *app) repairCommand() *cobra.Command {
	var repairs node.RepairOptions
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Rebuild grub.cfg, grubenv and the records from what is on the disk",
		Args:  cobra.NoArgs,
	}
	flags := a.offline(cmd).Flags()
	flags.IntVar(&repairs.Boot, "boot", 0, "boot deployment `N` next: a good one as the default, any other as a trial")
	flags.BoolVar(&repairs.Bootloader, "bootloader", false, "reinstall GRUB from this host's packages")
	flags.BoolVar(&repairs.CheckData, "data", false, "let e2fsck repair the data partition")
	flags.BoolVar(&repairs.FormatData, "format-data", false, "destroy /var and /home, and restore /etc from the rescue copy")
	flags.StringVar(&repairs.UseEtc, "use-etc", "", "use the /etc that was set aside as `NAME` as the node's /etc")
	flags.BoolVar(&repairs.AllowLoss, "yes", false, "allow --format-data, and let --data delete or truncate damaged files")
	release := flags.Bool("release", false, "only release the turn to reboot that this node kept after a fallback")
	for _, other := range []string{"disk", "boot", "bootloader", "data", "format-data", "use-etc"} {
		cmd.MarkFlagsMutuallyExclusive("release", other)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *release {
			return a.report(a.node().ReleaseTurn(cmd.Context()))
		}
		if err := positive(cmd, "boot", repairs.Boot); err != nil {
			return err
		}
		if repairs.FormatData && !repairs.AllowLoss {
			return fault.Usage.Errorf(reason.Usage, "--format-data destroys all that the node has written: /var, /home, /root, /opt and each other shared directory, "+
				"all that is set aside, and the parts of /etc that are not in the rescue copy. Add --yes to go ahead")
		}
		return a.report(a.node().Repair(cmd.Context(), repairs))
	}
	return cmd
}
