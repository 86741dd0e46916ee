package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/fleet/agent"
)

func (a *app) agentCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "agent",
		Short: "Run as the systemd service: follow the tracked image, and complete pending reboots",
		Long: `Run as the systemd service: follow the tracked image, and complete pending reboots.

Without an interval in the configuration it upgrades nothing by itself.
SIGHUP reloads the configuration.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			service, err := agent.LocalService(func() (config.Config, error) { return a.config("") }, reload)
			if err != nil {
				return err
			}
			agent.LogToJournal()
			return service.Run(cmd.Context())
		},
	}
}
