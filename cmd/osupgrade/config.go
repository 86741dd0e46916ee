package main

import (
	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/internal/config"
)

func (a *app) configCommand() *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Check the configuration, and print what is in effect and where it was set",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			c, err := a.config("")
			if c.LogWarnings(); err != nil || check {
				return err
			}
			return printConfig(a, c)
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "print only errors and warnings")
	return cmd
}

func printConfig(a *app, c config.Config) error {
	forPeople, err := c.YAML()
	if err != nil {
		return err
	}
	return answer(a, c, string(forPeople))
}
