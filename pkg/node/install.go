package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/platform"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/flow"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// InstallOptions describe a new node.
type InstallOptions struct {
	// Layout is api.AB by default.
	Layout api.Layout
	// Size is the size of an image file to create, and SlotSize the size of a slot, in bytes. Zero selects the
	// default.
	Size, SlotSize int64
	// SectorSize is 512 or 4096: the sector size of the disk that an image file will be copied to. Zero means 512 for
	// a file, and the device's own size for a device.
	SectorSize int64
	// Arch is the node's processor, such as arm64 or amd64/v2. The default is this program's architecture. For another
	// one, Options.Binary or the image must supply an osupgrade built for it.
	Arch string
	// KernelArgs follow those of the configuration.
	KernelArgs []string
	// Persist lists more directories for the deployments to share, after those of the configuration.
	Persist []string
	// Etc is a directory to lay over the image's /etc.
	Etc string
	// Track is the image that the node follows, if not the one installed.
	Track string
	// Overwrite destroys what the disk holds.
	Overwrite bool
}

// Install turns a disk from OpenDisk into a node that boots the image. A file whose name ends in .qcow2, .vhd,
// .vhdx or .vmdk is converted to that format with qemu-img.
func (n *Node) Install(ctx context.Context, image string, o InstallOptions) (api.Result, error) {
	target, err := platform.Parse(o.Arch)
	if err != nil {
		return api.Result{}, err
	}
	plan := machine.Plan{Disk: n.disk, Layout: cmp.Or(o.Layout, api.AB), Size: o.Size, SlotSize: o.SlotSize, SectorSize: o.SectorSize, Arch: target.Arch}
	if n.disk == "" {
		return api.Result{}, fault.Usage.Errorf(reason.Usage, "the running system cannot be installed: name a disk")
	}
	if plan.Layout != api.AB && plan.Layout != api.Snapshots {
		return api.Result{}, fault.Usage.Errorf(reason.Usage, "the layout is %q, and must be ab or snapshot", o.Layout)
	}
	// The configuration that is seeded into /etc already applies to the first deployment.
	etc := o.Etc
	if _, err := os.Lstat(filepath.Join(etc, "osupgrade")); errors.Is(err, fs.ErrNotExist) {
		etc = ""
	}
	c, err := n.settings.Load(etc)
	if err != nil {
		return api.Result{}, err
	}
	c.KernelArgs = append(c.KernelArgs, o.KernelArgs...)
	// A seeded persist setting would override these directories at the first upgrade, and their data would be hidden.
	if len(o.Persist) > 0 && c.Persist != nil && etc != "" && n.settings.ConfigFile == "" {
		return api.Result{}, fault.Usage.Errorf(reason.Usage, "the settings in %s also set persist: list all the directories in one place", etc)
	}
	for _, dir := range o.Persist {
		// Clean the path as the configuration does, or the next upgrade would see a changed setting.
		if filepath.IsAbs(dir) {
			dir = filepath.Clean(dir)
		}
		c.Persist = append(c.Persist, dir)
	}
	return n.flow.Install(ctx, flow.Installation{
		Prepare: plan.Prepare, Name: n.disk, Image: image, Platform: target, Track: o.Track, Config: c, Etc: o.Etc, Overwrite: o.Overwrite,
	})
}
