package adopted

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/host/login"
	"github.com/osupgrade/osupgrade/internal/judge"
)

// loginFiles gives the node's files, with sshd's settings as they will be written.
func (s *Survey) loginFiles(image fs.FS) login.Files {
	node := login.Files{Root: s.nodeFiles(image), Written: map[string]string{}}
	for name, content := range s.sshdFiles(judge.FilesOf(image)) {
		node.Written["/etc/"+name] = content
	}
	return node
}

// isMachinesOwn reports whether the node's file comes from the old system, and not from the image.
func (s *Survey) isMachinesOwn(node login.Files, name string) bool {
	_, isWritten := node.Written[name]
	resolved, _, err := judge.Resolve(node.Root, name)
	return isWritten || err == nil && subpath.Within("/"+resolved, s.carried...) && s.old.Has(resolved)
}

func (s *Survey) refuseLogin(format string, args ...any) {
	s.Refuse(fault.Refused.Errorf(reason.NoLogin, format, args...))
}

// checkPAM refuses carried rules that would fail on the node, whoever logs in.
func (s *Survey) checkPAM(node login.Files) {
	for _, name := range node.PAMFiles() {
		if !node.Has(name) && s.old.Has(name) && subpath.Within(name, s.carried...) {
			s.refuseLogin("%s is a link to %s, which the node would lack: %s, or do without this machine's rules with --leave %s",
				name, s.resolve(name), s.howToBring(name), text.Shell(name))
		}
		if !s.isMachinesOwn(node, name) {
			continue
		}
		resolved, _, _ := judge.Resolve(node.Root, name)
		for _, need := range node.MissingForPAM(name) {
			s.refuseLogin("%s requires %s %s, which the node would lack: install it in the image, or do without this machine's rules with --leave %s",
				name, need.Setting, need.Path, text.Shell("/"+resolved))
		}
	}
}

// checkSSHDNeeds refuses carried settings that name a file which stays behind, unless it is one of those left on purpose.
func (s *Survey) checkSSHDNeeds(node login.Files, left []string) {
	old := login.Files{Root: os.DirFS(s.RootDir)}
	configs, _ := node.ConfigFiles() // one that is missing is among the needs of the file that includes it
	for _, config := range configs {
		if !s.isMachinesOwn(node, config.Name) {
			continue
		}
		missing := map[string][]string{}
		for _, need := range old.NamedIn(config) {
			if !node.Has(need.Path) && !subpath.Within(need.Path, left...) {
				missing[need.Setting] = appendNew(missing[need.Setting], need.Path)
			}
		}
		for _, setting := range slices.Sorted(maps.Keys(missing)) {
			names := missing[setting]
			s.refuseLogin("%s in %s names %s, which the node would lack: %s, or do without it with %s",
				setting, config.Name, text.Some(names), s.howToBring(names...), flagForEach("--leave", names))
		}
	}
}

// howToBring says how the node can get files of the old system. A link needs its target too.
func (s *Survey) howToBring(names ...string) string {
	var needed []string
	for _, name := range names {
		needed = appendNew(needed, name, s.resolve(name))
	}
	needed = slices.DeleteFunc(needed, func(name string) bool { return subpath.Within(name, slices.Concat(s.carried, s.usedInPlace())...) })
	if len(needed) == 0 || slices.ContainsFunc(needed, func(name string) bool { return !subpath.Within(name, writableDirs...) }) {
		return "install it in the image"
	}
	return "add " + flagForEach("--carry", needed)
}

func flagForEach(flag string, names []string) string {
	var words []string
	for _, name := range names {
		words = append(words, flag, text.Shell(name))
	}
	return strings.Join(words, " ")
}

// checkLockOut refuses an image under which none of the machine's administrators could log in and become root.
func (s *Survey) checkLockOut(ctx context.Context, node login.Files, image judge.Files) {
	forecast := login.Forecast{Files: node, Shells: map[string]string{}}
	for _, name := range s.people.logins {
		forecast.Shells[name] = shellIn(image, s.people.files["passwd"].Find(name))
	}
	configs, _ := node.ConfigFiles() // the forecast then cannot tell
	for _, config := range configs {
		if !s.isMachinesOwn(node, config.Name) {
			forecast.Suspects = append(forecast.Suspects, config.Name)
		}
	}
	const nobody = "nobody who can log in over SSH and become root now could do so on the node"
	switch found := forecast.LockOut(ctx); {
	case found == nil:
	case len(found.Causes) > 0:
		s.refuseLogin("%s, because of the image's %s (%s): change that in the image, or first give this machine an administrator whom it lets in",
			nobody, strings.Join(found.Causes, " and "), found.Why)
	default:
		s.refuseLogin("%s (%s): name a missing file with --carry, or install a missing program in the image", nobody, found.Why)
	}
}
