package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
)

// exitAvailable means that an upgrade is available, as it does for dnf check-update.
const exitAvailable = 100

func (a *app) checkCommand() *cobra.Command {
	return a.offline(&cobra.Command{
		Use:   "check [IMAGE]",
		Short: "Say whether there is an upgrade, who signed it and how much it would fetch",
		Long: `Say whether there is an upgrade, who signed it and how much it would fetch.

With no image, the tracked one is checked. It reads no layer, changes nothing,
and needs no root if the settings are readable.

Exit codes: 0 nothing to do, 100 there is an upgrade, 3 the image is refused,
5 it failed here before.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.node().Check(cmd.Context(), strings.Join(args, ""))
			if c.Digest == "" {
				return err
			}
			if c.Available {
				a.exitCode = exitAvailable
			}
			return errors.Join(err, answer(a, c, display.Check(c)))
		},
	})
}
