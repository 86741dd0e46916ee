package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// version is set by the linker.
var version = "unknown"

func (a *app) statusCommand() *cobra.Command {
	return a.offline(&cobra.Command{
		Use:   "status",
		Short: "Show the deployments, and what a reboot would start",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := a.node().Status(cmd.Context())
			if err != nil {
				return err
			}
			return answer(a, status, display.Status(status))
		},
	})
}

func (a *app) historyCommand() *cobra.Command {
	return a.offline(&cobra.Command{
		Use:   "history",
		Short: "Show what was staged, confirmed, refused and rolled back, and why",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			events, err := a.node().History(cmd.Context())
			if err != nil {
				return err
			}
			return answer(a, struct {
				Format int         `json:"format"`
				Events []api.Event `json:"events"`
			}{record.Format, events}, display.History(events))
		},
	})
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return answer(a, struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
				Format   int    `json:"format"`
			}{version, runtime.Version(), platform, record.Format},
				fmt.Sprintf("osupgrade %s (%s, %s, disk format %d)\n", version, runtime.Version(), platform, record.Format))
		},
	}
}
