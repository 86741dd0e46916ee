package main

import (
	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/pkg/node"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func (a *app) installCommand() *cobra.Command {
	var (
		i                  node.InstallOptions
		diskSize, slotSize size
	)
	cmd := &cobra.Command{
		Use:   "install IMAGE --disk DISK",
		Short: "Make a disk or an image file that boots the image, on UEFI and BIOS",
		Example: `  osupgrade install registry.example/os/node:stable --disk node.img \
      --kernel-arg console=ttyS0 --etc ./etc`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if i.Layout == "" {
				return fault.Usage.Errorf(reason.Usage, "--layout is empty, and must be ab or snapshot")
			}
			i.Size, i.SlotSize = int64(diskSize), int64(slotSize)
			return a.report(a.node().Install(cmd.Context(), args[0], i))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&a.disk, "disk", "", "the block device or image `FILE`; a missing file is created, and .qcow2, .vhd, .vhdx or .vmdk chooses its format")
	flags.Var(&diskSize, "size", "the size of a new image file (default 16G)")
	flags.StringVar((*string)(&i.Layout), "layout", string(api.AB), "ab (two ext4 slots) or snapshot (btrfs subvolumes)")
	flags.Var(&slotSize, "slot-size", "the size of each slot, or of half the pool (default: a quarter of the disk, at most 32G)")
	flags.Int64Var(&i.SectorSize, "sector-size", 0, "512 or 4096: the `BYTES` in a sector of the disk that an image file is for (default 512)")
	flags.StringVar(&i.Arch, "arch", "", "the node's `processor`, such as arm64 or amd64/v2 (default: this architecture)")
	flags.StringVar(&a.binary, "binary", "", "the osupgrade `PROGRAM` for the node, unless its image ships one (default: this one)")
	flags.StringArrayVar(&i.KernelArgs, "kernel-arg", nil, "add a kernel `ARG` (repeatable)")
	flags.StringArrayVar(&i.Persist, "persist", nil, "keep this `PATH` writable and across upgrades, as persist in the configuration does (repeatable)")
	flags.StringVar(&i.Etc, "etc", "", "copy this `DIR` over the image's /etc, for example with network settings and logins")
	flags.StringVar(&i.Track, "track", "", "the `IMAGE` that the node follows (default: the one installed)")
	flags.BoolVar(&i.Overwrite, "yes", false, "allow overwriting a disk that is not empty")
	cobra.CheckErr(cmd.MarkFlagRequired("disk"))
	return a.pulling(cmd)
}
