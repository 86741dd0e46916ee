package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/pkg/node"
)

// localDiff is diff --local.
func (a *app) localDiff(ctx context.Context, paths []string) error {
	d, err := a.node().LocalDiff(ctx, paths)
	if err != nil {
		return err
	}
	return answer(a, d, display.LocalDiff(d, paths))
}

func (a *app) restoreCommand() *cobra.Command {
	var (
		o    node.RestoreOptions
		undo bool
	)
	cmd := a.offline(&cobra.Command{
		Use:   "restore PATH... | --undo [NAME | PATH...]",
		Short: "Replace this node's changes at these paths with the image's version",
		Long: `Replace this node's changes at these paths with the image's version.

It lists each file, changes all or nothing, and sets this node's versions aside.
--undo puts them back: the newest, those set aside as NAME, or those at PATH.`,
		Example: `  osupgrade diff --local /etc/ssh/sshd_config
  osupgrade restore /etc/ssh/sshd_config --dry-run
  osupgrade restore /etc/ssh/sshd_config
  osupgrade restore --undo`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if undo {
				return a.report(a.node().UndoRestore(cmd.Context(), args, node.UndoOptions{DryRun: o.DryRun}))
			} else if len(args) == 0 {
				return fault.Usage.Errorf(reason.Usage, "name the paths to restore: osupgrade diff --local lists them")
			}
			return a.report(a.node().Restore(cmd.Context(), args, o))
		},
	})
	flags := cmd.Flags()
	flags.BoolVar(&o.KeepMine, "keep-mine", false, "keep this node's version, and stop listing it as held back")
	flags.BoolVar(&o.Rights, "rights", false, "take only the image's owner and permissions, and keep this node's content")
	flags.BoolVar(&undo, "undo", false, "put back what was set aside")
	flags.BoolVar(&o.DryRun, "dry-run", false, "list what would be done, and change nothing")
	flags.BoolVar(&o.Yes, "yes", false, "allow it to replace an application's data")
	cmd.MarkFlagsMutuallyExclusive("keep-mine", "rights", "undo")
	return cmd
}
