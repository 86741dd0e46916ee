package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"github.com/opencontainers/go-digest"

	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/text"
)

// System is the operating system in an image that can boot. Paths are relative
// to its root, with every link resolved. Its text comes from the image, and is
// not made safe for a terminal.
type System struct {
	// Name and ID are from os-release.
	Name, ID string
	// Version is IMAGE_VERSION or IMAGE_TAG from os-release, else the OCI version
	// label, else the tag. Nothing signs a tag, so VersionFromTag tells.
	Version        string
	VersionFromTag bool
	Kernel         Kernel
	// Init is systemd.
	Init             string
	SELinuxEnforcing bool
	// CannotMount has "ext4" or "btrfs" if that is shown to be neither in the
	// kernel nor in its initramfs. Of a large initramfs only Judge sees enough.
	CannotMount []string
	// Size is that of the files' contents, or 0 if it is not known.
	Size int64
}

// Kernel is what a bootloader loads.
type Kernel struct{ Version, Path, Initramfs string }

// Inspect reads the image through and judges it. It writes nothing but the
// Spool, and needs no privilege. An image that cannot boot is ErrRefused, with
// all of its faults.
func (i *Image) Inspect(ctx context.Context, o ExtractOptions) (*System, error) {
	if err := i.refuseCarrier(ctx, o); err != nil {
		return nil, err
	}
	report, size, err := i.readThrough(ctx, o, nil)
	if err != nil {
		return nil, err
	}
	return i.verdict(report, size)
}

// Judge is Inspect for the tree that Extract wrote.
func (i *Image) Judge(dir string) (*System, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return i.verdict(i.judge(root.FS()), i.unpacked)
}

func (i *Image) readThrough(ctx context.Context, o ExtractOptions, leave []digest.Digest) (judge.Report, int64, error) {
	var streamed atomic.Int64
	tree, err := i.scan(ctx, o, leave, func() headFunc {
		var heads judge.Heads
		streamed.Store(0)
		return func(path string, size int64) int {
			streamed.Add(size)
			return heads.Want(path, size)
		}
	})
	if err != nil {
		return judge.Report{}, 0, err
	}
	// One counts files that a later layer hides, and the other each hardlink.
	return i.judge(tree), min(streamed.Load(), treeSize(tree)), nil
}

func treeSize(tree fs.FS) (size int64) {
	_ = fs.WalkDir(tree, ".", func(_ string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			if info, err := e.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}

// judge holds the files to the platform that the image claims, so that a
// foreign image has that one fault and not three.
func (i *Image) judge(tree fs.FS) judge.Report {
	_, claimed, _ := strings.Cut(i.info.Platform, "/")
	if claimed != "amd64" && claimed != "arm64" {
		claimed = i.arch
	}
	report := judge.Tree(tree, claimed)
	report.Faults = append(i.platformFaults(), report.Faults...)
	return report
}

func (i *Image) platformFaults() []judge.Fault {
	if i.info.Platform == "linux/"+i.arch {
		return nil
	}
	return []judge.Fault{{
		Reason:  "wrong-platform",
		Message: fmt.Sprintf("it is built for %s, not for linux/%s: use the image for this platform", text.Line(text.Clip(i.info.Platform, 60)), i.arch),
	}}
}

func (i *Image) verdict(r judge.Report, size int64) (*System, error) {
	if len(r.Faults) > 0 {
		return nil, i.refusal(r)
	}
	s := &System{
		Name: r.Name, ID: r.ID, Version: cmp.Or(r.Version, i.info.Version), Kernel: Kernel(r.Kernel), Init: r.Init,
		SELinuxEnforcing: r.SELinuxEnforcing, CannotMount: r.CannotMount, Size: size,
	}
	if s.Version == "" && i.info.Tag != "" {
		s.Version, s.VersionFromTag = i.info.Tag, true
	}
	return s, nil
}

// refusal says what the image is, and then lists its faults. The first gives
// the reason.
func (i *Image) refusal(r judge.Report) error {
	var list strings.Builder
	for _, f := range r.Faults {
		list.WriteString("\n  - " + text.Clip(f.Message, 400))
	}
	name, reason := i.info.Name, r.Faults[0].Reason
	switch {
	case r.Carried != nil:
		return fmt.Errorf("%w\nAround that file it has:%s", payloadError(name+" carries", r.Carried), list.String())
	case r.HasKernel:
		return fault.Refused.Wrap(reason, errors.New(name+" cannot boot:"+list.String()))
	case reason != "wrong-platform":
		reason = "not-an-os"
	}
	what := "an application's image or a set of files"
	if r.Name != "" {
		what = "a container image of " + text.Line(text.Clip(r.Name, 80))
	}
	return fault.Refused.Errorf(reason, "%s is %s, not an operating system that can boot:%s", name, what, list.String())
}

const useAnOS = "use the container image of the system itself, whose layers hold the kernel, the initramfs and systemd"

// payloadError's subject ends in a verb: "NAME is", or "NAME carries".
func payloadError(subject string, p *judge.Payload) error {
	reason, what, named := "disk-image", p.Kind, "disk"
	if p.ISO {
		reason, named = "iso-image", "iso"
	}
	if p.Path != "" {
		what += fmt.Sprintf(", %s (%s)", text.Line(text.Clip(p.Path, 200)), text.Bytes(p.Size))
	}
	return fault.Refused.Errorf(reason, "%s %s, which is for installing a machine and not for upgrading one: %s (its name often has \"container\" or \"os\" in place of %q)",
		subject, what, useAnOS, named)
}
