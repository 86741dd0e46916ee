package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// manualCommand writes the man pages. packaging/install runs it, because it cannot import package main.
func manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual DIR",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			root := cmd.Root()
			root.DisableAutoGenTag = true
			// The packages install the completions, so their man pages would be misleading.
			if completion, _, err := root.Find([]string{"completion"}); err == nil {
				root.RemoveCommand(completion)
			}
			return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "osupgrade " + version, Manual: "osupgrade"}, args[0])
		},
	}
}
