package flow

import (
	"cmp"
	"io/fs"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/machine"
	"github.com/osupgrade/osupgrade/pkg/image"
)

// suitsNode lists the checks that an image must pass to succeed the deployment inUse on a node.
func suitsNode(s *session, c *candidate, inUse int, allowDowngrade bool) []treeCheck {
	checks := suitsHardware(c, s.space.Limits().Filesystem)
	if previous := cmp.Or(s.Find(inUse), s.Find(c.info.Parent)); previous != nil && !allowDowngrade {
		checks = append(checks, noDowngrade(s, c.info.Image, previous))
	}
	return append(checks,
		func(tree imageTree) error { return c.checkBinary(tree.files) },
		func(tree imageTree) error { return checkPrograms(s, tree.files) },
		func(tree imageTree) error {
			return s.bootCode.CheckImage(tree.files, tree.system.Kernel.Path, c.info.Args(), s.keptRoots())
		},
	)
}

// suitsNewDisk lists the checks that an image must pass to be installed.
func suitsNewDisk(c *candidate, disk machine.NewDisk) []treeCheck {
	return append(suitsHardware(c, disk.Space().Limits().Filesystem),
		func(tree imageTree) error { return c.checkBinary(tree.files) },
		func(tree imageTree) error { return system{tree: tree.files}.checkModes(programDirs, true) },
		func(tree imageTree) error { return disk.CheckLoader(tree.files) },
	)
}

// suitsHardware lists the checks that an image's kernel and initramfs would find and mount its root.
func suitsHardware(c *candidate, rootFilesystem string) []treeCheck {
	return []treeCheck{
		func(imageTree) error { return c.checkDrivers() },
		func(imageTree) error { return c.checkAssembly() },
		func(imageTree) error { return c.checkFIPS() },
		func(tree imageTree) error { return c.checkFilesystems(rootFilesystem, tree.system, tree.files) },
	}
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
