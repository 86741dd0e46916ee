package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/osupgrade/osupgrade/pkg/node/api"
)

var flagChoices = map[string][]string{
	"layout": {string(api.AB), string(api.Snapshots)},
	"arch":   {"amd64", "arm64"},
}

// addCompletions has a shell offer file names only where the usage asks for one.
func addCompletions(cmd *cobra.Command) {
	if !strings.Contains(cmd.Use, "FILE") && !strings.Contains(cmd.Use, "DIR") {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	complete := func(flag *pflag.Flag) {
		directive := cobra.ShellCompDirectiveNoFileComp
		switch value, _ := pflag.UnquoteUsage(flag); value {
		case "FILE":
			directive = cobra.ShellCompDirectiveDefault
		case "DIR":
			directive = cobra.ShellCompDirectiveFilterDirs
		}
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(flagChoices[flag.Name], directive)))
	}
	cmd.Flags().VisitAll(complete)
	cmd.PersistentFlags().VisitAll(complete)
	for _, sub := range cmd.Commands() {
		addCompletions(sub)
	}
}
