package main

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/flow"
)

func (a *app) installCommand() *cobra.Command {
	var (
		i                  flow.Installation
		diskSize, slotSize size
		kernelArgs         []string
	)
	cmd := &cobra.Command{
		Use:   "install IMAGE --disk DISK",
		Short: "Make a disk or an image file that boots the image, on UEFI and BIOS",
		Example: `  osupgrade install registry.example/os/node:stable --disk node.img \
      --kernel-arg console=ttyS0 --etc ./etc`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if i.Layout != flow.AB && i.Layout != flow.Snapshots {
				return fault.Usage.Errorf("usage", "--layout is %q, and must be ab or snapshot", i.Layout)
			}
			// What is seeded for the node holds from its first deployment on.
			etc := ""
			if _, err := os.Stat(filepath.Join(i.Etc, "osupgrade")); i.Etc != "" && err == nil {
				etc = i.Etc
			}
			if i.Config, err = a.config(etc); err != nil {
				return err
			}
			i.Config.KernelArgs = append(i.Config.KernelArgs, kernelArgs...)
			i.Image, i.Size, i.SlotSize = args[0], int64(diskSize), int64(slotSize)
			return a.report(a.node().Install(cmd.Context(), i))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&a.disk, "disk", "", "the block device or image `FILE`; a missing file is created")
	flags.Var(&diskSize, "size", "the size of a new image file (default 16G)")
	flags.StringVar((*string)(&i.Layout), "layout", string(flow.AB), "ab (two ext4 slots) or snapshot (btrfs subvolumes)")
	flags.Var(&slotSize, "slot-size", "the size of each slot, or of half the pool (default: a quarter of the disk, at most 32G)")
	flags.StringArrayVar(&kernelArgs, "kernel-arg", nil, "add a kernel `ARG` (repeatable)")
	flags.StringVar(&i.Etc, "etc", "", "lay this `DIR` over the image's /etc: network settings, logins")
	flags.StringVar(&i.Track, "track", "", "the `IMAGE` that the node follows (default: the one installed)")
	flags.BoolVar(&i.Overwrite, "yes", false, "destroy what the disk holds")
	cobra.CheckErr(cmd.MarkFlagRequired("disk"))
	return a.pulling(cmd)
}
