package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/platform"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/internal/persist/etcdir"
	"github.com/osupgrade/osupgrade/internal/persist/seed"
	"github.com/osupgrade/osupgrade/internal/source/imagefile"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Installation describes a new node.
type Installation struct {
	// Prepare locks the disk, which messages call Name.
	Prepare func(context.Context) (machine.NewDisk, error)
	Name    string
	Image   string
	// Platform is the node's processor. An empty one is this architecture.
	Platform platform.Platform
	// Track is the image that the node follows, if not Image.
	Track  string
	Config config.Config
	// Etc is a directory to lay over the image's /etc.
	Etc string
	// Overwrite allows a disk that is not empty.
	Overwrite bool
}

// Install makes a disk a node, with the image as its one good deployment.
func (n *Node) Install(ctx context.Context, i Installation) (_ api.Result, err error) {
	i.Config = i.Config.ForInstall(i.Image)
	// All that can be known to be missing is found out before the disk is touched.
	seeds, err := i.seeds()
	if err != nil {
		return api.Result{}, err
	}
	c, err := openImage(ctx, n, Request{Image: i.Image}, i.Config, "", machine.Hardware{Arch: i.Platform.Arch}, i.Platform.Variant)
	if err != nil {
		return api.Result{}, err
	}
	defer func() { err = errors.Join(err, c.image.Close()) }()
	c.info.Defaults = deployment.LatestDefaults
	if err := c.image.Preflight(ctx, fetching{}.options(c, nil)); err != nil {
		return api.Result{}, err
	}
	disk, err := i.Prepare(ctx)
	if err != nil {
		return api.Result{}, err
	}
	defer func() { err = disk.Close(err) }()
	c.hardware.Drivers = disk.Drivers()
	if !disk.Empty() {
		if !i.Overwrite {
			return api.Result{}, fault.Usage.Errorf(reason.DiskNotEmpty, "%s is not empty: add --yes to destroy all that it holds", i.Name)
		}
		// Check the whole image first, so that the disk is not erased for one that is then refused.
		e := examination{checks: suitsNewDisk(c, disk), space: disk.Space()}
		if _, err := e.run(ctx, c, fetching{}.options(c, nil)); err != nil {
			return api.Result{}, err
		}
	}
	return install(ctx, n, c, disk, seeds, i.Name)
}

func install(ctx context.Context, n *Node, c *candidate, disk machine.NewDisk, seeds seeds, name string) (r api.Result, err error) {
	parts, err := disk.Format(ctx)
	if err != nil {
		return r, err
	}
	s := newSession(n, parts)
	data, err := s.openData()
	if err != nil {
		return r, err
	}
	report, endReport := beginReport(ctx, n, c)
	defer endReport()
	checks := append(suitsNewDisk(c, disk), roomOnData(c, nodeState{data: data}, func() []int { return nil }))
	installed, err := writer{candidate: c, checks: checks, report: report}.write(ctx, s, data)
	if err != nil {
		return r, err
	}
	d := installed.deployment
	root, err := s.store.Root(d.Place)
	if err != nil {
		return r, err
	}
	if err := etcdir.On(data).Start(d.Info.ID, root+"/etc", seeds.write); err != nil {
		return r, err
	}
	var seeded []string
	if seeds.dir != "" {
		if seeded, err = seed.PathsIn(seeds.dir); err != nil {
			return r, err
		}
	}
	if err := seed.On(data).Save(d.Info.ID, seeded); err != nil {
		return r, err
	}
	s.Install(d)
	if err := s.save(); err != nil {
		return r, err
	}
	s.backUp()
	signed, err := disk.Finish(s.boot, root)
	r = result(api.Installed, reason.Installed, d, fmt.Sprintf("%s is installed on %s", d, name))
	if r.Bytes = installed.bytes; !signed {
		r.Message += ", without Secure Boot: neither the image nor this host has shim and a signed GRUB"
	}
	return r, err
}

// insecureRegistry says whether the node gets an exception to TLS, and for which registry: the
// one that the image comes from. For an image in a file it is the one that the node tracks, if known.
func (i Installation) insecureRegistry() (registry string, insecure bool) {
	registries, named := i.Config.InsecureRegistries()
	for _, name := range []string{i.Image, i.Track, i.Config.Channel.Image} {
		if registry := imagefile.RegistryOf(name); registry != "" && (named || slices.Contains(registries, registry)) {
			return registry, true
		}
	}
	return "", !i.Config.TLSVerify && len(registries) == 0
}
