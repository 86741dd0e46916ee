package adopted

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/host/login"
	"github.com/osupgrade/osupgrade/internal/judge"
)

var (
	// sftpProgram is at another path in each family. sshd has the same built in.
	sftpProgram = regexp.MustCompile(`(?im)^(\s*Subsystem[\s=]+sftp\s+)/\S+`)
	includeLine = regexp.MustCompile(`(?im)^\s*Include\b.*`)
	// vendorDir is where SUSE's packages put sshd's settings. On a node it belongs to the image.
	vendorDir = path.Dir(login.VendorConfig) + "/"
)

// vendorCopy is where the node has the files that the old sshd included from vendorDir.
const vendorCopy = "/etc/ssh/vendor/"

// sshdFiles gives the contents of sshd's settings that are not plain copies, by their paths below /etc.
// With them the node's sshd loads what the old one did, wherever either family keeps its settings.
func (s *Survey) sshdFiles(judge.Files) map[string]string {
	// What cannot be read here fails the copy, or is no part of the running sshd's settings.
	configs, _ := login.Files{Root: os.DirFS(s.RootDir)}.ConfigFiles()
	if len(configs) == 0 || configs[0].Name == login.MainConfig && !subpath.Within(login.MainConfig, s.carried...) {
		return nil
	}
	files := map[string]string{}
	for i, config := range configs {
		text := includeLine.ReplaceAllStringFunc(config.Text, func(line string) string { return strings.ReplaceAll(line, vendorDir, vendorCopy) })
		text = sftpProgram.ReplaceAllString(text, "${1}internal-sftp")
		name := config.Name
		switch below, isVendors := strings.CutPrefix(name, vendorDir); {
		case i == 0:
			name = login.MainConfig
		case isVendors:
			name = vendorCopy + below
		case text == config.Text, !subpath.Within(name, s.carried...):
			continue
		}
		if name, inEtc := strings.CutPrefix(name, "/etc/"); inEtc {
			files[name] = text
		}
	}
	return files
}

var sshUnits = []string{"ssh.service", "sshd.service", "ssh.socket", "sshd.socket"}

func (s *Survey) sshUnitToEnable(image judge.Files) string {
	if len(s.Reach.SSH) == 0 || image.Enables(sshUnits...) {
		return ""
	}
	if i := slices.IndexFunc(sshUnits[:2], func(unit string) bool { return image.Unit(unit) != "" }); i >= 0 {
		return sshUnits[i]
	}
	return ""
}
