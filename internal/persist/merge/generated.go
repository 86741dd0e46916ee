package merge

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
)

// cacheFiles are rebuilt on the node from /usr, which looks like an edit. If a merge
// kept them, they would describe the old image's files for ever.
var cacheFiles = []string{"ld.so.cache", "udev/hwdb.bin"}

// Without this stamp systemd runs ldconfig, sysusers and the like again, however
// old the new image's /usr claims to be.
const updateStamp = ".updated"

// generator is a program that makes files from the image's inputs and the node's.
type generator struct {
	command string
	// outputs and inputs are below /etc. local is a shared directory with more inputs.
	outputs, inputs []string
	local           string
}

var generators = []generator{
	{"ldconfig", []string{"ld.so.cache"}, []string{"ld.so.conf", "ld.so.conf.d"}, "/usr/local/lib"},
	{"systemd-hwdb update", []string{"udev/hwdb.bin"}, []string{"udev/hwdb.d"}, ""},
	{"update-ca-certificates", []string{"ssl/certs/ca-certificates.crt"}, []string{"ca-certificates.conf"}, "/usr/local/share/ca-certificates"},
	// SUSE's writes to /var/lib/ca-certificates.
	{"update-ca-certificates", nil, []string{"pki/trust"}, ""},
	{"update-ca-trust", []string{"pki/ca-trust/extracted", "ca-certificates/extracted"}, []string{"pki/ca-trust/source", "ca-certificates/trust-source"}, ""},
	policyGenerator("targeted"), policyGenerator("default"), policyGenerator("mls"), policyGenerator("minimum"),
}

// RebuildPolicy joins the image's SELinux modules with the node's, and loads nothing.
const RebuildPolicy = "semodule --build --noreload"

// policyGenerator has the built policy as its input too: if that differs from
// the image's, the node has modules or settings of its own.
func policyGenerator(name string) generator {
	dir := "selinux/" + name
	outputs := []string{dir + "/policy"}
	for _, ending := range []string{"", ".bin", ".homedirs", ".homedirs.bin"} {
		outputs = append(outputs, dir+"/contexts/files/file_contexts"+ending)
	}
	return generator{RebuildPolicy, outputs, outputs, ""}
}

// outdated lists the generators that the node has run on inputs of its own, and their outputs. They must run again
// under a new image. An output that was only edited by hand is merged like any other file.
func (e Etc) outdated(s sides) (commands, outputs []string, err error) {
	if commands, err = e.Due(); err != nil {
		return nil, nil, err
	}
	for _, g := range generators {
		hasOwn, err := e.hasOwnInputs(g, s)
		if err != nil {
			return nil, nil, err
		}
		if hasOwn && (g.outputs == nil || slices.ContainsFunc(g.outputs, s.nodeChanged)) {
			commands, outputs = append(commands, g.command), append(outputs, absolute(g.outputs)...)
		}
	}
	slices.Sort(commands)
	return slices.Compact(commands), outputs, nil
}

// hasOwnInputs reports whether the node gives a generator anything that the image does not.
func (e Etc) hasOwnInputs(g generator, s sides) (bool, error) {
	if inEtc := slices.ContainsFunc(g.inputs, s.nodeChanged); inEtc || g.local == "" {
		return inEtc, nil
	}
	hasLocal, err := hasMoreThan(e.Shared+g.local, 0)
	if fault.IsIO(err) {
		return false, err
	}
	return hasLocal, nil
}

func (s sides) nodeChanged(name string) bool { return !sameTree(s.origin.at(name), s.node.at(name)) }

// DueFile exists until the commands that Due lists have run.
func (e Etc) DueFile() string { return filepath.Join(e.Records, "regenerate") }

// Due lists the commands that must run in the new system, so that its generated
// files reflect both the image's inputs and the node's.
func (e Etc) Due() (commands []string, err error) {
	text, err := os.ReadFile(e.DueFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for command := range strings.SplitSeq(string(text), "\n") {
		if slices.ContainsFunc(generators, func(g generator) bool { return g.command == command }) {
			commands = append(commands, command)
		}
	}
	return commands, err
}

func (e Etc) saveDue(commands []string) error {
	if len(commands) == 0 {
		return nil
	}
	return os.WriteFile(e.DueFile(), []byte(strings.Join(commands, "\n")+"\n"), 0o600)
}
