package judge

import (
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/family"
)

const kargsDir = "usr/lib/bootc/kargs.d"

// readKernelArgs collects the kernel arguments that the image's own files ask for.
func (r *Report) readKernelArgs(t tree, arch string, f family.Family) {
	if script := t.file(f.ArgsScripts...); script != "" {
		vars, err := runGRUBScript(t, script)
		if err != nil {
			r.add(reason.BadKernelArg, "its /%s cannot be read for the kernel's arguments (%v): use only set, if, functions and source", script, err)
		}
		r.KernelArgs = cmdline.Split(vars["kernelcmd"])
	}
	cpu := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[arch]
	for _, name := range t.list(kargsDir) {
		if !strings.HasSuffix(name, ".toml") {
			continue
		}
		var file struct {
			Kargs []string
			Match []string `toml:"match-architectures"`
		}
		read, err := toml.Decode(t.text(kargsDir+"/"+name), &file)
		switch {
		case err != nil:
			r.add(reason.BadKernelArg, "its /%s/%s is malformed (%v): write kargs = [\"quiet\"]", kargsDir, name, err)
		case len(read.Undecoded()) > 0:
			r.add(reason.BadKernelArg, "its /%s/%s has the unknown key %s: use kargs and match-architectures", kargsDir, name, read.Undecoded()[0])
		case file.Match == nil || slices.Contains(file.Match, cpu):
			r.KernelArgs = append(r.KernelArgs, cmdline.Split(strings.Join(file.Kargs, " "))...)
		}
	}
	if obstacle := r.Drivers.FIPSObstacle(r.KernelArgs, false); obstacle != "" {
		r.add(reason.BadKernelArg, "%s", obstacle)
	}
}
