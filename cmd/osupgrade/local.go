package main

import (
	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/pkg/node"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func (a *app) diffCommand() *cobra.Command {
	var local bool
	cmd := a.offline(&cobra.Command{
		Use:   "diff --local",
		Short: "List what this node has changed, and what it holds back of the image",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !local {
				return fault.Usage.Errorf("usage", "diff compares only this node with its image: add --local")
			}
			changes, err := a.node().LocalChanges(cmd.Context())
			if err != nil {
				return err
			}
			return answer(a, struct {
				Changes []api.Change `json:"changes"`
			}{changes}, display.Changes(changes))
		},
	})
	cmd.Flags().BoolVar(&local, "local", false, "compare /etc and the shared directories with the image's")
	return cmd
}

func (a *app) restoreCommand() *cobra.Command {
	var o node.RestoreOptions
	cmd := a.offline(&cobra.Command{
		Use:   "restore PATH...",
		Short: "Take the image's version of what this node has changed there",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			return a.report(a.node().Restore(cmd.Context(), paths, o))
		},
	})
	cmd.Flags().BoolVar(&o.KeepMine, "keep-mine", false, "keep this node's version, and no longer list it as held back")
	return cmd
}
