package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/pkg/node"
)

func (a *app) diffCommand() *cobra.Command {
	var (
		o     node.DiffOptions
		local bool
	)
	cmd := &cobra.Command{
		Use:   "diff [FROM] [TO] | --local [PATH...]",
		Short: "List the packages and the kernel that an upgrade changes, or what this node has changed",
		Long: `List the packages and the kernel that an upgrade changes, or what this node has changed.

FROM and TO are images or numbers of deployments: by default the current system
and the pending one. A single image is taken as TO. Two images need neither a node nor root.

It reads the database of dpkg, rpm, apk or pacman, and runs nothing from an
image. If there is no package database, it lists files.

With --local and paths, it shows this node's text beside the image's.`,
		Example: `  osupgrade diff
  osupgrade diff registry.example/os/node:1.5
  osupgrade diff 1 2 --files
  osupgrade diff --local
  osupgrade diff --local /etc/ssh/sshd_config`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if local {
				return a.localDiff(cmd.Context(), args)
			} else if len(args) == 1 && strings.HasPrefix(args[0], "/etc/") {
				return fault.Usage.Errorf(reason.Usage, "to compare a file of this node with the image's, add --local")
			} else if len(args) > 2 {
				return fault.Usage.Errorf(reason.Usage, "diff takes at most two systems, and %d were given", len(args))
			}
			var sides [2]string
			copy(sides[:], args)
			d, err := a.node().Diff(cmd.Context(), sides[0], sides[1], o)
			if err != nil {
				return err
			}
			return answer(a, d, display.Diff(d))
		},
	}
	flags := a.offline(a.pulling(cmd)).Flags()
	flags.BoolVar(&o.Files, "files", false, "list the files that differ, too")
	flags.BoolVar(&local, "local", false, "compare /etc and the shared directories with the image's, and show what is held back")
	cmd.MarkFlagsMutuallyExclusive("files", "local")
	return cmd
}
