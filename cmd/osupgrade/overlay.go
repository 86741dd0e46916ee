package main

import "github.com/spf13/cobra"

func (a *app) overlayCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "usr-overlay",
		Short: "Make /usr and the package database writable until the next boot",
		Long: `Make /usr and the package database writable until the next boot.

What is written there is kept in memory, and reaches no deployment. What a
package writes to /etc and /var stays, as any change of yours does.`,
		Example: "  osupgrade usr-overlay && apt update && apt install strace",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.report(a.node().OverlayUsr(cmd.Context()))
		},
	}
}
