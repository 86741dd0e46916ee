package judge

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// rootFilesystems are those of the two layouts.
var rootFilesystems = []string{"ext4", "btrfs"}

// Drivers lists the drivers that a kernel can use before it has mounted its root: those built in, and those in
// its initramfs. The zero value means that they are not known.
type Drivers struct {
	modules map[string]bool
	aliases string
	builder builder
	// programs lists the assemblers that the initramfs contains.
	programs  []string
	lacksInit bool
	fips      fipsCheck
}

// assemblers maps each program that assembles a root device to its package.
var assemblers = map[string]string{"lvm": "lvm2", "mdadm": "mdadm"}

func earlyDrivers(t tree, k Kernel) Drivers {
	list := moduleDir(t, k.Version) + "/modules.builtin"
	found := t.initramfs(k.Initramfs)
	d := Drivers{lacksInit: found.seenAll && !found.hasInit, fips: findFIPSCheck(t, k)}
	if !found.complete || !t.readsWhole(list) {
		return d
	}
	d.modules, d.aliases, d.builder, d.programs = maps.Clone(found.modules), string(found.aliases), found.builder(), found.programs
	for _, line := range t.lines(list) {
		d.modules[moduleName(line)] = true
	}
	return d
}

// Lacks reports whether the module is certainly missing, and no other module handles the device with this
// modalias. The modalias matters because kernels rename and split their modules.
func (d Drivers) Lacks(module, modalias string) bool {
	if d.modules == nil || d.modules[module] {
		return false
	}
	for line := range strings.Lines(d.aliases) {
		if fields := strings.Fields(line); len(fields) == 3 && d.modules[strings.ReplaceAll(fields[2], "-", "_")] {
			if serves, _ := path.Match(fields[1], modalias); serves && modalias != "" {
				return false
			}
		}
	}
	return true
}

// LacksInit reports whether the initramfs certainly has no /init.
func (d Drivers) LacksInit() bool { return d.lacksInit }

// MissingPackage returns the package to install if the initramfs certainly lacks program, which is lvm or
// mdadm. Otherwise it returns "".
func (d Drivers) MissingPackage(program string) string {
	if d.modules == nil || slices.Contains(d.programs, program) {
		return ""
	}
	return assemblers[program]
}

// Remedy says how to get modules into the initramfs.
func (d Drivers) Remedy(modules ...string) string {
	if d.builder.addModules == "" {
		return "build the initramfs for any machine, with dracut --no-hostonly or MODULES=most"
	}
	return "add to the Containerfile: " + strings.ReplaceAll(d.builder.addModules, "{modules}", strings.Join(modules, " "))
}

func (r *Report) checkFilesystems() {
	for _, name := range rootFilesystems {
		if r.Drivers.Lacks(name, "") {
			r.CannotMount = append(r.CannotMount, name)
		}
	}
	if len(r.CannotMount) == len(rootFilesystems) {
		r.add(reason.NoFilesystemDriver, "its initramfs /%s has no module for ext4 or btrfs, probably since it was made only for the build host: %s",
			r.Kernel.Initramfs, r.Drivers.Remedy(rootFilesystems...))
	}
}
