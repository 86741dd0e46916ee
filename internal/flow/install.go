package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

const defaultDiskSize = 16 << 30

// Installation describes a new node.
type Installation struct {
	Image string
	// Track is the image that the node follows, if not Image.
	Track  string
	Layout Layout
	// Size is that of an image file to create, and SlotSize that of a slot. Zero is the default.
	Size, SlotSize int64
	Config         config.Config
	// Etc is a directory to lay over the image's /etc.
	Etc string
	// Overwrite allows a disk that is not empty.
	Overwrite bool
}

// Install makes n.Disk a node, with the image as its one good deployment.
func (n *Node) Install(ctx context.Context, i Installation) (_ Result, err error) {
	// All that can be known to be missing is found out before the disk is touched.
	seeds, err := i.seeds()
	if err != nil {
		return Result{}, err
	}
	p, err := openPull(ctx, Request{Image: i.Image}, i.Config, "")
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, p.image.Close()) }()
	if err := p.image.Preflight(ctx, ExtractOptions(i.Config, n.Progress)); err != nil {
		return Result{}, err
	}
	loader, err := i.findTools(ctx)
	if err != nil {
		return Result{}, err
	}

	created, err := i.createFile(n.Disk)
	if err != nil {
		return Result{}, err
	}
	p.hold = &hold{node: n, access: rebuild}
	defer func() {
		if err != nil && created && !errors.Is(err, fault.Later) {
			err = errors.Join(err, os.Remove(n.Disk))
		}
		err = errors.Join(err, p.close())
	}()
	if err := p.openDisk(ctx); err != nil {
		return Result{}, err
	}
	if err := p.format(ctx, i); err != nil {
		return Result{}, err
	}
	return p.install(ctx, seeds, loader)
}

func (i Installation) findTools(ctx context.Context) (*bootloader.Loader, error) {
	_, err := tool.Mke2fs.Path()
	if i.Layout == Snapshots {
		_, btrfsErr := tool.MkfsBtrfs.Path()
		err = errors.Join(err, btrfsErr)
	}
	loader, grubErr := bootloader.Build(ctx)
	return loader, errors.Join(err, grubErr)
}

func (i Installation) createFile(path string) (created bool, err error) {
	info, err := os.Stat(path)
	switch created = errors.Is(err, fs.ErrNotExist); {
	case created && strings.HasPrefix(path, "/dev/") && !strings.HasPrefix(path, "/dev/shm/"):
		return false, fault.Usage.Errorf("not-a-disk", "there is no device %s: lsblk lists the disks", path)
	case !created && err != nil:
		return false, fault.Usage.Errorf("not-a-disk", "--disk: %w", err)
	case !created && (info.Size() > 0 || !info.Mode().IsRegular()):
		if i.Size != 0 && i.Size != info.Size() {
			return false, fault.Usage.Errorf("bad-size", "%s exists and keeps its size: leave out --size, which is for a new image file", path)
		}
		return false, nil
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return false, fault.Usage.Errorf("not-a-disk", "--disk: %w", err)
	}
	if err := errors.Join(f.Truncate(cmp.Or(i.Size, defaultDiskSize)), f.Close()); err != nil {
		return false, errors.Join(err, os.Remove(path))
	}
	return created, nil
}

func (p *pull) format(ctx context.Context, i Installation) error {
	plan := partition.Plan{Pool: i.Layout == Snapshots, SlotSize: i.SlotSize}
	room, err := p.disk.Fits(plan)
	if err != nil {
		return err
	}
	empty, err := p.disk.Empty()
	if err != nil {
		return err
	}
	if !empty && !i.Overwrite {
		return fault.Usage.Errorf("disk-not-empty", "%s is not empty: add --yes to destroy all that it holds", p.node.Disk)
	}
	if !empty {
		// What is there is not given up for an image that turns out to be no use.
		p.planned = &destination{i.Layout, room}
		if err := p.examine(ctx, nil); err != nil {
			return err
		}
	}
	if err := p.disk.Create(plan); err != nil {
		return err
	}
	for _, name := range []partition.Name{partition.Boot, partition.Data, partition.Pool} {
		if _, ok := p.disk.Find(name); ok {
			if err := p.disk.Format(ctx, name); err != nil {
				return err
			}
		}
	}
	if err := p.attach(); err != nil {
		return err
	}
	return p.mountData()
}

func (p *pull) install(ctx context.Context, seeds seeds, loader *bootloader.Loader) (Result, error) {
	d, err := p.write(ctx)
	if err != nil {
		return Result{}, err
	}
	root, err := p.store.Root(d.Place)
	if err != nil {
		return Result{}, err
	}
	if err := p.data.Start(d.Info.ID, root+"/etc", seeds.plant); err != nil {
		return Result{}, err
	}
	d.Confirmed = p.Now
	p.Prefer(d.Info.ID)
	p.Log(d.Info, state.Event{Event: "installed"})
	if err := p.save(); err != nil {
		return Result{}, err
	}
	if err := p.grub.WriteScript(); err != nil {
		return Result{}, err
	}
	p.provide()
	loader.PreferSigned(root)
	// This is what finishes the installation, so it comes last.
	if err := p.grub.Install(loader, p.disk); err != nil {
		return Result{}, err
	}
	r := result(Installed, "installed", d, fmt.Sprintf("%s is installed on %s", describe(d), p.node.Disk))
	if !loader.Signed() {
		r.Message += ", without Secure Boot: neither the image nor this host has shim and a signed GRUB"
	}
	r.Bytes = p.bytes
	return r, nil
}
