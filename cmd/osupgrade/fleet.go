package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/fleet/daemonset"
	"github.com/osupgrade/osupgrade/internal/fleet/kube"
	"github.com/osupgrade/osupgrade/internal/fleet/rollout"
)

// cluster holds the flags that select a cluster and its namespace.
type cluster struct{ kubeconfig, context, namespace string }

func (c *cluster) connect() (*kube.Client, error) {
	loaded, err := kube.LoadConfig(c.kubeconfig, c.context)
	if err != nil {
		return nil, fault.Usage.Errorf(reason.NoCluster, "%w: set KUBECONFIG, or use --kubeconfig", err)
	}
	return kube.NewClient(loaded)
}

func (a *app) fleetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "Show and control a Kubernetes cluster's rollout, from a workstation",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return fault.Usage.Errorf(reason.Usage, "say what to do: osupgrade fleet status, pause or resume")
		},
	}
	var c cluster
	flags := cmd.PersistentFlags()
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "use this kubeconfig `FILE` (default: as kubectl does)")
	flags.StringVar(&c.context, "context", "", "use this context of the kubeconfig")
	flags.StringVarP(&c.namespace, "namespace", "n", config.Default().Reboot.Kubernetes.Namespace, "the namespace of the Leases")
	cmd.AddCommand(a.fleetStatusCommand(&c), a.fleetPauseCommand(&c), a.fleetResumeCommand(&c), fleetHandoverCommand())
	return cmd
}

func (a *app) fleetStatusCommand(c *cluster) *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the rollout's progress, the time left, and what blocks it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := c.connect()
			if err != nil {
				return err
			}
			if watch {
				return rollout.Watch(cmd.Context(), client, c.namespace, func(s rollout.Status) error {
					return answer(a, s, fmt.Sprintf("--- %s\n%s", time.Now().Format(time.TimeOnly), s))
				})
			}
			status, err := rollout.ReadStatus(cmd.Context(), client, c.namespace, time.Now())
			if err != nil {
				return err
			}
			return answer(a, status, status.String())
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show it again at each change, until interrupted")
	return cmd
}

func (a *app) fleetPauseCommand(c *cluster) *cobra.Command {
	return &cobra.Command{
		Use:   "pause",
		Short: "Stop nodes from starting a turn to reboot, until fleet resume",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := c.connect()
			if err != nil {
				return err
			}
			return a.report(rollout.Pause(cmd.Context(), client.LeasesIn(c.namespace)))
		},
	}
}

func (a *app) fleetResumeCommand(c *cluster) *cobra.Command {
	return &cobra.Command{
		Use:   "resume [VERSION|DIGEST]",
		Short: "End a pause, or lift the halt on an image that failed on a node",
		Long: `End a pause, or lift the halt on an image that failed on a node.

With no argument it ends the pause if there is one, and else lifts all halts.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := c.connect()
			if err != nil {
				return err
			}
			return a.report(rollout.Resume(cmd.Context(), client.LeasesIn(c.namespace), strings.Join(args, "")))
		},
	}
}

// fleetHandoverCommand is what the DaemonSet of deploy/agent runs.
func fleetHandoverCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "handover",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !deployment.OnNode() {
				// Do not exit: the pod would restart in a loop, and block the DaemonSet's rolling updates.
				logrus.Info("osupgrade did not boot this node, so it gets no token")
				<-cmd.Context().Done()
				return nil
			}
			pod, err := daemonset.ThisPod()
			if err == nil {
				pod.Run(cmd.Context())
			}
			return err
		},
	}
}
