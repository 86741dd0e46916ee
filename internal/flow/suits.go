package flow

import (
	"cmp"
	"io/fs"
	"os"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/version"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/store/deployment"
	"github.com/osupgrade/osupgrade/internal/unpack/selinux"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// takeSystem completes info with what the tree asks of any node, and gives the policy to label it by.
func takeSystem(info *deployment.Info, system *image.System, tree fs.FS) (*selinux.Policy, error) {
	info.TakeFamily(system.Family, system.KernelArgs)
	policy, err := info.TakePolicy(tree)
	if err != nil {
		return nil, err
	}
	return policy, inOrder(info.CheckImageArgs, func() error { return info.Check(tree) })
}

// suitChecks refuse what could boot on another node.
func (p *pull) suitChecks(system *image.System, tree fs.FS) []func() error {
	return []func() error{
		p.checkDrivers,
		p.checkAssembly,
		func() error { return p.checkFilesystems(system, tree) },
		func() error { return p.checkVersion(system, tree) },
		func() error { return p.checkBinary(tree) },
		func() error {
			if p.checkLoader != nil {
				return p.checkLoader(tree)
			}
			return p.bootOrder.CheckImage(tree, system.Kernel.Path, p.info.Args(), p.keptRoots())
		},
	}
}

func (p *pull) checkAssembly() error {
	for _, program := range p.hardware.Programs {
		if missing := p.image.MissingPackage(program); missing != "" {
			return fault.Refused.Errorf("no-root-assembly", "%s could not assemble this machine's root, since its initramfs has no %s: install %s in the image, and build the initramfs after that",
				p.info.Image, program, missing)
		}
	}
	return nil
}

func (p *pull) checkFilesystems(system *image.System, tree fs.FS) error {
	if name := p.space.Filesystem(); p.image.LacksDriver(name, "") {
		return fault.Refused.Errorf("no-filesystem-driver", "%s has no driver for %s in its kernel or initramfs, and this layout needs one: %s",
			p.info.Image, name, p.image.DriverRemedy(name))
	}
	for _, name := range p.hardware.Filesystems {
		if judge.FilesOf(tree).LacksModule(system.Kernel.Version, name, "") {
			return fault.Refused.Errorf("no-filesystem-driver", "%s has no module %s, and this machine keeps its boot order on such a filesystem: use a kernel that has it", p.info.Image, name)
		}
	}
	return nil
}

func (p *pull) checkDrivers() error {
	var lacking []string
	for _, d := range p.hardware.Drivers {
		if p.image.LacksDriver(d.Module, d.Modalias) {
			lacking = append(lacking, d.Module)
		}
	}
	if lacking != nil {
		return fault.Refused.Errorf("no-disk-driver", "%s would not find this node's disk, since neither its kernel nor its initramfs has %s: use a kernel with such modules, and %s",
			p.info.Image, strings.Join(lacking, " or "), p.image.DriverRemedy(lacking...))
	}
	return nil
}

func (p *pull) checkVersion(system *image.System, tree fs.FS) error {
	parent := cmp.Or(p.Find(p.inUse), p.Find(p.info.Parent))
	// Anybody who can push can move a tag, so a tag proves nothing.
	if parent == nil || p.AllowDowngrade || system.VersionFromTag || parent.Info.VersionFromTag || !version.Older(system.Version, parent.Info.Version) {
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
	return fault.Refused.Errorf("downgrade", "%s is version %s, a downgrade from %s: use osupgrade rollback, or --allow-downgrade",
		p.info.Image, system.Version, parent.Info.Version)
}

// checkBinary makes sure that there is an osupgrade to be the deployment's init.
func (p *pull) checkBinary(tree fs.FS) error {
	if p.binary != "" && p.info.CheckBinary(p.binary) == nil {
		return nil
	}
	if has, err := p.info.HasBinary(tree); has || err != nil {
		return err
	}
	return fault.Usage.Errorf("no-binary", "the node needs an osupgrade of this release for %s: ship it in the image, or name one with --binary; make build GOARCH=%[1]s builds it", p.info.Arch)
}
