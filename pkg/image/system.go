package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/unpack"
)

// System describes the operating system in a bootable image. Paths are relative to its root, with every link
// resolved. Its text comes from the image, and is not escaped for a terminal.
type System struct {
	// Name and ID are from os-release.
	Name, ID string
	// Version is IMAGE_VERSION or IMAGE_TAG from os-release, else the OCI version label, else the tag. VersionFromTag
	// is set in the last case, because a tag is not signed.
	Version        string
	VersionFromTag bool
	Kernel         Kernel
	// Init is the path of systemd.
	Init             string
	SELinuxEnforcing bool
	// CannotMount lists "ext4" or "btrfs" if neither the kernel nor its initramfs has that driver.
	CannotMount []string
	// Size is that of the files' contents, or 0 if it is not known.
	Size int64
	// Family is "elemental", "kairos", "bootc", or "" for any other.
	Family string
	// KernelArgs are the arguments from its kargs.d or bootargs.cfg, unchanged.
	KernelArgs []string
}

// LacksDriver reports whether the last Inspect, Scan or Judge found that the kernel and its initramfs lack this
// module, and also any other module for the device with this modalias. modalias may be empty.
func (i *Image) LacksDriver(module, modalias string) bool { return i.drivers.Lacks(module, modalias) }

// MissingPackage names the package to install if the last Inspect, Scan or Judge found that the initramfs lacks
// the program, which is "lvm" or "mdadm".
func (i *Image) MissingPackage(program string) string { return i.drivers.MissingPackage(program) }

// LacksInit reports whether the last Inspect, Scan or Judge found no /init in the initramfs. The kernel then
// mounts the root itself.
func (i *Image) LacksInit() bool { return i.drivers.LacksInit() }

// FIPSObstacle says why the initramfs's FIPS check would halt with these kernel arguments, or is "".
func (i *Image) FIPSObstacle(args []string, adopted bool) string {
	return i.drivers.FIPSObstacle(args, adopted)
}

// DriverRemedy tells the image's author how to add modules to the initramfs.
func (i *Image) DriverRemedy(modules ...string) string { return i.drivers.Remedy(modules...) }

// Kernel is what a bootloader loads.
type Kernel struct{ Version, Path, Initramfs string }

// Inspect reads the whole image and checks that it can boot. It writes only to the Spool, and needs no privilege.
// If the image cannot boot, the error is ErrRefused and lists all its faults.
func (i *Image) Inspect(ctx context.Context, o ExtractOptions) (system *System, err error) {
	err = i.Scan(ctx, o, func(s *System, _ fs.FS) error {
		system = s
		return nil
	})
	return system, err
}

// Scan is like Inspect, and lets visit read the files of a bootable image. Reading a file may read its layer
// again.
func (i *Image) Scan(ctx context.Context, o ExtractOptions, visit func(*System, fs.FS) error) error {
	if err := i.refuseCarrier(ctx, o); err != nil {
		return err
	}
	return i.readThrough(ctx, o, nil, func(report judge.Report, tree *unpack.Scanned) error {
		system, err := i.verdict(report, tree.Unpacked())
		if err != nil {
			return err
		}
		return visit(system, tree)
	})
}

// Judge is like Inspect, but checks the tree that Extract wrote.
func (i *Image) Judge(dir string) (*System, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	report, err := i.judge(root.FS(), i.scanned.ForWritten())
	if err != nil {
		return nil, err
	}
	return i.verdict(report, i.unpacked)
}

// readThrough scans and checks the layers, except those that it is told to leave out.
func (i *Image) readThrough(ctx context.Context, o ExtractOptions, leave []digest.Digest, visit func(judge.Report, *unpack.Scanned) error) error {
	var heads *judge.Heads
	var tree *unpack.Scanned
	err := i.withLayers(ctx, o, func(layers []unpack.Layer) (err error) {
		layers = slices.DeleteFunc(layers, func(l unpack.Layer) bool { return slices.Contains(leave, l.Digest) })
		options := o.unpack(layers)
		options.Only, heads = nil, new(judge.Heads)
		tree, err = unpack.Scan(ctx, layers, options, unpack.Keep{Head: heads.Want, Reader: heads.Reader})
		return err
	})
	if err != nil {
		return err
	}
	defer tree.Close()
	report, err := i.judge(tree, heads)
	if err != nil {
		return err
	}
	if len(leave) == 0 {
		i.scanned = heads.ForWritten()
	}
	return visit(report, tree)
}

// judge checks the files against the platform that the image claims. An image for another platform then has that
// one fault, and not three.
func (i *Image) judge(tree fs.FS, heads *judge.Heads) (judge.Report, error) {
	_, claimed, _ := strings.Cut(i.info.Platform, "/")
	if claimed != "amd64" && claimed != "arm64" {
		claimed = i.wanted.Arch
	}
	report, err := heads.Tree(tree, claimed)
	if err != nil {
		return report, fmt.Errorf("read the files of %s: %w", i.info.Name, err)
	}
	report.Faults = append(i.platformFaults(), report.Faults...)
	return report, nil
}

func (i *Image) platformFaults() []judge.Fault {
	built, wanted := i.info.Platform, "linux/"+i.wanted.Arch
	if built == wanted && !i.wanted.Runs(i.info.Variant) {
		built, wanted = built+"/"+i.info.Variant, wanted+"/"+i.wanted.MaxVariant
	}
	if built == wanted {
		return nil
	}
	return []judge.Fault{{
		Reason:  reason.WrongPlatform,
		Message: fmt.Sprintf("it is built for %s, not for %s: use the image for this platform", text.Line(text.Clip(built, 60)), wanted),
	}}
}

func (i *Image) verdict(r judge.Report, size int64) (*System, error) {
	if len(r.Faults) > 0 {
		return nil, i.refusal(r)
	}
	s := &System{
		Name: r.Name, ID: r.ID, Version: cmp.Or(r.Version, i.info.Version), Kernel: Kernel(r.Kernel), Init: r.Init,
		SELinuxEnforcing: r.SELinuxEnforcing, CannotMount: r.CannotMount, Size: size,
		Family: r.Family, KernelArgs: r.KernelArgs,
	}
	i.drivers = r.Drivers
	if s.Version == "" && i.info.Tag != "" {
		s.Version, s.VersionFromTag = i.info.Tag, true
	}
	return s, nil
}

// refusal says what the image is, and then lists its faults. The first fault decides the reason.
func (i *Image) refusal(r judge.Report) error {
	var list strings.Builder
	for _, f := range r.Faults {
		list.WriteString("\n  - " + text.Clip(f.Message, 600))
	}
	name, code := i.info.Name, r.Faults[0].Reason
	switch {
	case r.Carried != nil:
		return fmt.Errorf("%w\nAround that file it has:%s", payloadError(name+" carries", r.Carried), list.String())
	case r.HasKernel:
		return fault.Refused.Wrap(code, errors.New(name+" cannot boot:"+list.String()))
	case code != reason.WrongPlatform:
		code = reason.NotAnOS
	}
	what := "an application's image or a set of files"
	if r.Name != "" {
		what = "a container image of " + text.Line(text.Clip(r.Name, 80))
	}
	return fault.Refused.Errorf(code, "%s is %s, not an operating system that can boot:%s", name, what, list.String())
}

const useAnOS = "use the container image of the system itself, whose layers hold the kernel, the initramfs and systemd"

// payloadError's subject ends in a verb: "NAME is", or "NAME carries".
func payloadError(subject string, p *judge.Payload) error {
	code, what, named := reason.DiskImage, p.Kind, "disk"
	if p.ISO {
		code, named = reason.ISOImage, "iso"
	}
	if p.Path != "" {
		what += fmt.Sprintf(", %s (%s)", text.Line(text.Clip(p.Path, 200)), text.Bytes(p.Size))
	}
	return fault.Refused.Errorf(code, "%s %s, which is for installing a machine and not for upgrading one: %s (its name often has \"container\" or \"os\" in place of %q)",
		subject, what, useAnOS, named)
}
