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

// cacheFiles are rebuilt from /usr on the node, which looks like an edit. Kept, they
// would describe the old image's files for ever.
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

// policyGenerator knows that the node has modules or settings of its own by the policy that it has built.
func policyGenerator(name string) generator {
	dir := "selinux/" + name
	outputs := []string{dir + "/policy"}
	for _, ending := range []string{"", ".bin", ".homedirs", ".homedirs.bin"} {
		outputs = append(outputs, dir+"/contexts/files/file_contexts"+ending)
	}
	return generator{RebuildPolicy, outputs, outputs, ""}
}

// outdated lists the commands that the node has run on inputs of its own, and
// their outputs. An output that was edited by hand is a file like any other.
func (e Etc) outdated(s sides) (commands, outputs []string, err error) {
	changed := func(name string) bool { return !sameTree(s.origin.at(name), s.node.at(name)) }
	if commands, err = e.Due(); err != nil {
		return nil, nil, err
	}
	for _, g := range generators {
		hasOwn := slices.ContainsFunc(g.inputs, changed)
		if !hasOwn && g.local != "" {
			if hasOwn, err = hasMoreThan(e.Shared+g.local, 0); fault.IsIO(err) {
				return nil, nil, err
			}
		}
		if hasOwn && (g.outputs == nil || slices.ContainsFunc(g.outputs, changed)) {
			commands, outputs = append(commands, g.command), append(outputs, absolute(g.outputs)...)
		}
	}
	slices.Sort(commands)
	return slices.Compact(commands), outputs, nil
}

// DueFile exists until the commands that Due lists have run.
func (e Etc) DueFile() string { return filepath.Join(e.Records, "regenerate") }

// Due lists the commands that have to run in the new system, to make its
// generated files from both sides' inputs.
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
