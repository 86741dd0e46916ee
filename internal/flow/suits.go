package flow

import (
	"cmp"
	"io/fs"
	"os"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/base/version"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// suitChecks refuse what could boot on another node.
func (p *pull) suitChecks(system *image.System, tree fs.FS) []func() error {
	return []func() error{
		p.checkDrivers,
		p.checkAssembly,
		p.checkFIPS,
		p.checkAccounts,
		func() error { return p.checkFilesystems(p.space.Filesystem(), system, tree) },
		func() error { return p.checkVersion(system, tree) },
		func() error { return p.checkBinary(tree) },
		func() error { return checkPrograms(p.session, tree) },
		func() error {
			if p.checkLoader != nil {
				return p.checkLoader(tree)
			}
			return p.bootOrder.CheckImage(tree, system.Kernel.Path, p.info.Args(), p.keptRoots())
		},
	}
}

func (p *pull) checkVersion(system *image.System, tree fs.FS) error {
	parent := cmp.Or(p.Find(p.inUse), p.Find(p.info.Parent))
	if parent == nil || p.AllowDowngrade {
		return nil
	}
	if err := p.checkDistribution(parent, tree); err != nil {
		return err
	}
	// Anybody who can push can move a tag, so a tag proves nothing.
	if system.VersionFromTag || parent.Info.VersionFromTag || !version.Older(system.Version, parent.Info.Version) {
		return nil
	}
	before, now := judge.FromOSRelease, judge.SourceOf(system.Version, tree)
	if root := p.rootOf(parent); root != "" {
		before = judge.SourceOf(parent.Info.Version, os.DirFS(root))
	}
	// An image that begins to name its release may begin its own numbers.
	if before == judge.FromBase || now == judge.FromBase || before == judge.FromLabel && now == judge.FromOSRelease {
		return nil
	}
	return p.refuseDowngrade("version "+system.Version, parent.Info.Version)
}

// checkDistribution refuses an older release of the parent's distribution, whatever the image's
// own version is: its programs would meet data that newer ones have written.
func (p *pull) checkDistribution(parent *state.Deployment, tree fs.FS) error {
	// A damaged deployment still tells which release wrote the node's data.
	root, err := p.store.Root(parent.Place)
	if err != nil || parent.Old() {
		return nil
	}
	before, now := judge.FilesOf(os.DirFS(root)).Release(), judge.FilesOf(tree).Release()
	if before["ID"] != now["ID"] || !version.Older(now["VERSION_ID"], before["VERSION_ID"]) {
		return nil
	}
	name := func(release map[string]string) string {
		return text.Line(text.Clip(cmp.Or(release["ID"], "linux")+" "+release["VERSION_ID"], judge.MaxLabel))
	}
	return p.refuseDowngrade(name(now), name(before))
}

func (c *candidate) refuseDowngrade(to, from string) error {
	return fault.Refused.Errorf(reason.Downgrade, "%s is %s, a downgrade from %s: if that is meant, add --allow-downgrade", c.info.Image, to, from)
}

func (c *candidate) checkAssembly() error {
	for _, program := range c.hardware.Programs {
		if missing := c.image.MissingPackage(program); missing != "" {
			return fault.Refused.Errorf(reason.NoRootAssembly, "%s could not assemble this machine's root, since its initramfs has no %s: install %s in the image, and build the initramfs after that",
				c.info.Image, program, missing)
		}
	}
	return nil
}

func (c *candidate) checkFIPS() error {
	if obstacle := c.image.FIPSObstacle(c.info.Args(), c.info.Adopted); obstacle != "" {
		return fault.Refused.Errorf(reason.BadKernelArg, "%s would not boot: %s", c.info.Image, text.Line(obstacle))
	}
	return nil
}

func (c *candidate) checkFilesystems(ofRoot string, system *image.System, tree fs.FS) error {
	if c.image.LacksDriver(ofRoot, "") {
		return fault.Refused.Errorf(reason.NoFilesystemDriver, "%s has no driver for %s in its kernel or initramfs, and this layout needs one: %s",
			c.info.Image, ofRoot, c.image.DriverRemedy(ofRoot))
	}
	for _, name := range c.hardware.Filesystems {
		if judge.FilesOf(tree).LacksModule(system.Kernel.Version, name, "") {
			return fault.Refused.Errorf(reason.NoFilesystemDriver, "%s has no module %s, and this machine keeps its boot order on such a filesystem: use a kernel that has it", c.info.Image, name)
		}
	}
	return nil
}

func (c *candidate) checkDrivers() error {
	var lacking []string
	for _, d := range c.hardware.Drivers {
		if c.image.LacksDriver(d.Module, d.Modalias) {
			lacking = append(lacking, d.Module)
		}
	}
	if lacking != nil {
		return fault.Refused.Errorf(reason.NoDiskDriver, "%s would not find this node's disk, since neither its kernel nor its initramfs has %s: use a kernel with such modules, and %s",
			c.info.Image, strings.Join(lacking, " or "), c.image.DriverRemedy(lacking...))
	}
	return nil
}

// checkBinary makes sure that there is an osupgrade to be the deployment's init.
func (c *candidate) checkBinary(tree fs.FS) error {
	if c.binary != "" && c.info.CheckBinary(c.binary) == nil {
		return nil
	}
	if has, err := c.info.HasBinary(tree); has || err != nil {
		return err
	}
	return fault.Usage.Errorf(reason.NoBinary, "the node needs an osupgrade of this release for %s: ship it in the image, or name one with --binary; make build GOARCH=%[1]s builds it", c.info.Arch)
}
