package adopted

import (
	"io/fs"
	"os"
	"regexp"
	"slices"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/judge"
)

const sshdConfig = "ssh/sshd_config"

// sftpProgram is at another path in each family. sshd has the same built in.
var sftpProgram = regexp.MustCompile(`(?im)^(\s*Subsystem\s+sftp\s+)/\S+`)

// sshdFiles gives the contents of sshd's settings that are not plain copies, by their paths below /etc.
func (s *Survey) sshdFiles(judge.Files) map[string]string {
	old := os.DirFS(s.RootDir)
	name, _, _ := judge.Resolve(old, "etc/"+sshdConfig)
	config, err := fs.ReadFile(old, name)
	if err != nil || !subpath.Within("/etc/"+sshdConfig, s.carried...) {
		return nil
	}
	return map[string]string{sshdConfig: sftpProgram.ReplaceAllString(string(config), "${1}internal-sftp")}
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
