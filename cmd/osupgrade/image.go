package main

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/cmd/osupgrade/internal/display"
	"github.com/osupgrade/osupgrade/internal/base/platform"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// imageOptions says how to open an image, for the processor that --arch names.
func (a *app) imageOptions(c config.Config) image.Options {
	options := flow.ImageOptions(c)
	// Any architecture can be inspected, so pass on a name that Parse does not know.
	options.Arch = a.command.Flag("arch").Value.String()
	if target, err := platform.Parse(options.Arch); err == nil {
		options.Arch, options.Variant = target.Arch, target.Variant
	}
	return options
}

// imageCommand makes cmd open the image that its argument at position names. run gets the remaining arguments.
func (a *app) imageCommand(cmd *cobra.Command, position int, run func(*image.Image, image.ExtractOptions, []string) error) *cobra.Command {
	cmd.Flags().String("arch", runtime.GOARCH, "take the image for this `processor`, such as arm64 or amd64/v2")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		c, err := a.config("")
		if err != nil {
			return err
		}
		img, err := image.Open(cmd.Context(), args[position], a.imageOptions(c))
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, img.Close()) }()
		flow.WarnUnsigned(img.Info())
		return run(img, flow.ExtractOptions(c, a.progress.Update), slices.Delete(args, position, position+1))
	}
	return a.pulling(cmd)
}

// inspection is the answer of `inspect --json`.
type inspection struct {
	Bootable         bool     `json:"bootable"`
	Image            string   `json:"image"`
	Digest           string   `json:"digest"`
	ConfigDigest     string   `json:"configDigest"`
	Platform         string   `json:"platform"`
	OS               string   `json:"os"`
	Name             string   `json:"name"`
	Version          string   `json:"version"`
	Kernel           string   `json:"kernel"`
	KernelPath       string   `json:"kernelPath"`
	InitramfsPath    string   `json:"initramfsPath"`
	Layers           int      `json:"layers"`
	Size             int64    `json:"size"`
	UnpackedSize     int64    `json:"unpackedSize"`
	SELinuxEnforcing bool     `json:"selinuxEnforcing"`
	Family           string   `json:"family,omitempty"`
	KernelArgs       []string `json:"kernelArgs,omitempty"`
	Signed           bool     `json:"signed"`
	Signers          []string `json:"signers"`
}

func (a *app) inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect IMAGE",
		Short: "Say whether an image can boot, with its version, kernel, size and signature",
		Args:  cobra.ExactArgs(1),
	}
	return a.imageCommand(cmd, 0, func(img *image.Image, o image.ExtractOptions, _ []string) error {
		s, err := flow.Inspect(cmd.Context(), img, o)
		if err != nil {
			return err
		}
		i := img.Info()
		return answer(a, inspection{
			Bootable: true, Image: i.Name, Digest: i.Digest, ConfigDigest: i.ConfigDigest, Platform: i.Platform,
			OS: s.ID, Name: s.Name, Version: s.Version,
			Kernel: s.Kernel.Version, KernelPath: "/" + s.Kernel.Path, InitramfsPath: "/" + s.Kernel.Initramfs,
			Layers: i.Layers, Size: i.Size, UnpackedSize: s.Size, SELinuxEnforcing: s.SELinuxEnforcing, Family: s.Family, KernelArgs: s.KernelArgs,
			Signed: len(i.Signers) > 0, Signers: append([]string{}, i.Signers...),
		}, display.Image(i, s))
	})
}

func (a *app) extractCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "extract IMAGE DIR",
		Short: "Extract the files of any image into an empty directory",
		Args:  cobra.ExactArgs(2),
	}
	gentle := cmd.Flags().Bool("gentle", false, "flush often, as the agent does, so that other programs' writes are not delayed")
	index := cmd.Flags().String("index", "", "write the index of every file and its hash into this `DIR`, as an upgrade does")
	return a.imageCommand(cmd, 0, func(img *image.Image, o image.ExtractOptions, args []string) error {
		o.Gentle, o.Index = *gentle, *index
		return a.report(flow.Extract(cmd.Context(), img, args[0], o))
	})
}

func (a *app) exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    "export IMAGE FILE",
		Short:  "Write an image and its signatures to an OCI archive, for an air gap",
		Args:   cobra.ExactArgs(2),
		PreRun: func(_ *cobra.Command, args []string) { a.keepStdoutFor(args[1]) },
	}
	from := cmd.Flags().String("from", "", "export only a delta from this `IMAGE`, for nodes that have it")
	return a.imageCommand(cmd, 0, func(img *image.Image, o image.ExtractOptions, args []string) error {
		if *from != "" {
			return a.makeDelta(*from, img, args[0], o)
		}
		i := img.Info()
		return a.report(api.Result{
			Outcome: api.Exported, Reason: string(reason.Exported), Image: i.Name, Digest: i.Digest,
			Message: fmt.Sprintf("%s is exported: install it with osupgrade upgrade %s", i.Name, text.Shell("oci-archive:"+args[0])),
		}, img.Export(cmd.Context(), args[0], o))
	})
}
