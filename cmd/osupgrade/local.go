package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/pkg/node"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// localChanges is diff --local.
func (a *app) localChanges(ctx context.Context) error {
	changes, err := a.node().LocalChanges(ctx)
	if err != nil {
		return err
	}
	return answer(a, struct {
		Changes []api.Change `json:"changes"`
	}{changes}, display.Changes(changes))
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
