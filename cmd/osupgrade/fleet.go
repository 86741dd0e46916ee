package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/kube"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/rollout"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// cluster holds the flags that find a fleet.
type cluster struct{ kubeconfig, context, namespace string }

func (c *cluster) connect() (*kube.Client, error) {
	loaded, err := kube.LoadConfig(c.kubeconfig, c.context)
	if err != nil {
		return nil, fault.Usage.Errorf("no-cluster", "%w: set KUBECONFIG, or use --kubeconfig", err)
	}
	return kube.NewClient(loaded)
}

func (a *app) fleetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "See and steer a Kubernetes cluster's rollout, from a workstation",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return fault.Usage.Errorf("usage", "say what to do: osupgrade fleet status, or osupgrade fleet resume")
		},
	}
	var c cluster
	flags := cmd.PersistentFlags()
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "use this kubeconfig `FILE` (default: as kubectl does)")
	flags.StringVar(&c.context, "context", "", "use this context of the kubeconfig")
	flags.StringVarP(&c.namespace, "namespace", "n", config.Default().Reboot.Kubernetes.Namespace, "the namespace of the Leases")
	cmd.AddCommand(a.fleetStatusCommand(&c), a.fleetResumeCommand(&c))
	return cmd
}

func (a *app) fleetStatusCommand(c *cluster) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the rollout, and why it waits",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := c.connect()
			if err != nil {
				return err
			}
			status, err := rollout.ReadStatus(cmd.Context(), client, c.namespace)
			if err != nil {
				return err
			}
			return answer(a, status, status.String())
		},
	}
}

func (a *app) fleetResumeCommand(c *cluster) *cobra.Command {
	return &cobra.Command{
		Use:   "resume [VERSION|DIGEST]",
		Short: "Lift the halt on an image that failed on a node, or on all",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := c.connect()
			if err != nil {
				return err
			}
			lifted, err := rollout.Resume(cmd.Context(), client.LeasesIn(c.namespace), strings.Join(args, ""))
			r := api.Result{Outcome: api.Unchanged, Reason: "no-halt", Message: "no image is halted"}
			for _, h := range lifted {
				r.Outcome, r.Reason, r.Message = "resumed", "resumed", "the rollout goes on; a node keeps refusing an image that failed on it"
				r.Actions = append(r.Actions, fmt.Sprintf("lifted the halt on %s, which failed on %s", h.Version, h.Node))
			}
			return a.report(r, err)
		},
	}
}
