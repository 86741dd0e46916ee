package adopted

import (
	"context"
	"io/fs"
	"os"
	"path"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/passwd"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/judge"
)

func (s *Survey) checkLogins(tree fs.FS) {
	img, before := judge.FilesOf(tree), len(s.refusals)
	if len(s.Reach.SSH) > 0 && !img.HasProgram("sshd") {
		s.Refuse(fault.Refused.Errorf(reason.NoSSH, "this machine takes SSH logins, and the image has no sshd: install openssh-server in it"))
	}
	if root := s.people.files["passwd"].Find("root"); s.old.HasProgram("sudo") && !img.HasProgram("sudo") {
		if os.Getenv("SUDO_USER") != "" || root == nil || !s.canLogIn(root) {
			s.Refuse(fault.Refused.Errorf(reason.NoSudo, "people become root on this machine with sudo, and the image has none: install sudo in it"))
		} else {
			s.warn("the image has no sudo, so only root's own login gives root")
		}
	}
	for _, name := range s.people.logins {
		if user := s.people.files["passwd"].Find(name); path.Base(shellIn(img, user)) != path.Base(user[passwd.Shell]) {
			s.warn("the image has no %s, so %s gets %s", user[passwd.Shell], name, shellIn(img, user))
		}
	}
	node := s.loginFiles(tree)
	s.checkPAM(node)
	if len(s.Reach.SSH) == 0 || !img.HasProgram("sshd") {
		return
	}
	s.checkSSHDNeeds(node, s.leftPaths)
	// A lock-out would only say again what is missing. Each run of sshd or sudo has a time limit of its own.
	if len(s.refusals) == before {
		s.checkLockOut(context.Background(), node, img)
	}
}
