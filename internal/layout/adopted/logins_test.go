package adopted

import (
	"errors"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/host/login"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

const onlyRoot = "root:x:0:0::/root:/bin/sh\n"

func (f files) with(more files) files {
	all := maps.Clone(f)
	maps.Copy(all, more)
	return all
}

// Each family's sshd, as its packages install it.
var (
	suseSSHD = files{
		"etc/passwd": onlyRoot,
		"usr/etc/ssh/sshd_config": "Include /etc/ssh/sshd_config.d/*.conf\nInclude /usr/etc/ssh/sshd_config.d/*.conf\nUsePAM yes\n" +
			"Subsystem sftp /usr/libexec/ssh/sftp-server\n",
	}
	debianSSHD = files{"etc/passwd": onlyRoot, "etc/ssh/sshd_config": "Include /etc/ssh/sshd_config.d/*.conf\nX11Forwarding yes\n"}
)

func TestTheNodesSSHDLoadsWhatTheOldOneDid(t *testing.T) {
	testenv.NeedRoot(t)
	oldSUSE := suseSSHD.with(files{"usr/etc/ssh/sshd_config.d/50-root.conf": "PermitRootLogin yes\n", "etc/ssh/sshd_config.d/port.conf": "Port 2222\n"})
	newSUSE := suseSSHD.with(files{"usr/etc/ssh/sshd_config.d/10-hard.conf": "PermitRootLogin no\n"})
	fromSUSE := []login.ConfigFile{
		{Name: "/etc/ssh/sshd_config", Text: "Include /etc/ssh/sshd_config.d/*.conf\nInclude /etc/ssh/vendor/sshd_config.d/*.conf\nUsePAM yes\nSubsystem sftp internal-sftp\n"},
		{Name: "/etc/ssh/sshd_config.d/port.conf", Text: "Port 2222\n"},
		{Name: "/etc/ssh/vendor/sshd_config.d/50-root.conf", Text: "PermitRootLogin yes\n"},
	}
	for name, c := range map[string]struct {
		old, image files
		want       []login.ConfigFile
	}{
		"SUSE to Debian":              {oldSUSE, debianSSHD, fromSUSE},
		"SUSE to SUSE":                {oldSUSE, newSUSE, fromSUSE},
		"SUSE with a copy of its own": {oldSUSE.with(files{"etc/ssh/sshd_config": strings.ReplaceAll(suseSSHD["usr/etc/ssh/sshd_config"], "\n", "\r\n"), "usr/etc/ssh/sshd_config": "Port 1\n"}), debianSSHD, fromSUSE},
		"Debian to SUSE": {debianSSHD.with(files{"etc/ssh/sshd_config.d/sftp.conf": "subsystem sftp /usr/lib/openssh/sftp-server\n"}), newSUSE, []login.ConfigFile{
			{Name: "/etc/ssh/sshd_config", Text: debianSSHD["etc/ssh/sshd_config"]},
			{Name: "/etc/ssh/sshd_config.d/sftp.conf", Text: "subsystem sftp internal-sftp\n"},
		}},
		"no sshd to SUSE": {files{"etc/passwd": onlyRoot}, suseSSHD, []login.ConfigFile{{Name: login.VendorConfig, Text: suseSSHD["usr/etc/ssh/sshd_config"]}}},
	} {
		t.Run(name, func(t *testing.T) {
			s, err := surveyOf(t, c.old, Options{})
			testenv.Check(t, err)
			image, node := c.image.in(t), t.TempDir()+"/node"
			testenv.Check(t, merge.Copy(node, image))
			testenv.Check(t, errors.Join(os.RemoveAll(node+"/etc"), os.Rename(carryTo(t, s, image, false), node+"/etc")))
			got, err := login.Files{Root: os.DirFS(node)}.ConfigFiles()
			planned, planErr := s.loginFiles(os.DirFS(image)).ConfigFiles()
			testenv.Check(t, errors.Join(err, planErr))
			if diff := cmp.Diff(c.want, got) + cmp.Diff(c.want, planned); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestCarriedLoginSettingsNeedTheirFiles(t *testing.T) {
	machine := debianSSHD.with(files{
		"etc/keys/root": "key", "etc/keys/ann": "key", "etc/ca.pub": "key", "etc/linked": "-> ca.pub", "opt/bin/keys": "-", "usr/bin/keys": "-",
		"etc/crypto-policies/sshd.config": "Ciphers x", "run/keys": "key",
	})
	image := debianSSHD.with(files{
		"bin/sh": "-", "usr/sbin/sshd": "-", "usr/lib64/security/pam_unix.so": "-", "usr/lib/x86_64-linux-gnu/security/pam_env.so": "-",
		"usr/lib/pam.d/common-auth": "auth required pam_unix.so\n", "etc/pam.d/login": "auth required pam_of_the_image.so\n",
	}).in(t)
	sshd := func(text string) files { return files{"etc/ssh/sshd_config.d/own.conf": text} }
	pam := func(text string) files { return files{"etc/pam.d/sshd": text} }
	carryPAM := []string{"/etc/pam.d/sshd"}
	for name, c := range map[string]struct {
		old         files
		carry, left []string
		want        string
	}{
		"keys for each user":     {old: sshd("AuthorizedKeysFile .ssh/keys /etc/keys/%u\n"), want: "add --carry /etc/keys/ann --carry /etc/keys/root, or do without it with --leave /etc/keys/ann --leave /etc/keys/root"},
		"a host key, on Windows": {old: sshd("\ufeffhostkey=\"/etc/ca.pub\"\r\n"), want: "HostKey in /etc/ssh/sshd_config.d/own.conf names /etc/ca.pub"},
		"a link's target":        {old: sshd("TrustedUserCAKeys /etc/linked"), carry: []string{"/etc/linked"}, want: "add --carry /etc/ca.pub,"},
		"a command":              {old: sshd("AuthorizedKeysCommand /opt/bin/keys /etc/ca.pub"), want: "add --carry /opt/bin/keys,"},
		"a package's command":    {old: sshd("AuthorizedKeysCommand /usr/bin/keys"), want: "install it in the image"},
		"an included file":       {old: sshd("Include /etc/keys/r*"), want: "add --carry /etc/keys/root,"},
		"files that are carried": {old: sshd("AuthorizedKeysFile /etc/keys/%u"), carry: []string{"/etc/keys"}},
		"files that are left":    {old: sshd("AuthorizedKeysFile /etc/keys/%u"), left: []string{"/etc/keys"}},
		"files of no account":    {old: sshd("# HostKey /etc/ca.pub\nHostKey /etc/none\nAuthorizedKeysFile /run/keys\nInclude /etc/crypto-policies/*")},

		"a required module":       {old: pam("auth required pam_duo.so # ours\n"), carry: carryPAM, want: "/etc/pam.d/sshd requires the module pam_duo.so"},
		"one on Windows":          {old: pam("\ufeffAuth \\\r\n Requisite pam_duo.so\r\n"), carry: carryPAM, want: "--leave /etc/pam.d/sshd"},
		"one that is bad":         {old: pam("auth [success=ok default=bad] /opt/pam_duo.so\n"), carry: carryPAM, want: "/opt/pam_duo.so"},
		"included rules":          {old: pam("auth substack password-auth\n"), carry: carryPAM, want: "the file password-auth"},
		"rules behind a link":     {old: pam("-> ../ca.pub"), carry: carryPAM, want: "add --carry /etc/ca.pub,"},
		"modules that it has":     {old: pam("auth required pam_unix.so\nsession required pam_env.so\n@include common-auth\n"), carry: carryPAM},
		"modules it does without": {old: pam("auth sufficient a.so\n-session optional b.so\nauth [default=ignore] c.so\nsession [module_unknown=ignore default=bad] d.so\n#auth required e.so"), carry: carryPAM},
	} {
		t.Run(name, func(t *testing.T) {
			s, err := surveyOf(t, machine.with(c.old), Options{Carry: c.carry})
			testenv.Check(t, err)
			s.checkLogins(os.DirFS(image))
			s.checkSSHDNeeds(s.loginFiles(os.DirFS(image)), c.left)
			switch got := s.Plan.Obstacles; {
			case c.want == "" && len(got) == 0:
			case c.want == "", len(got) != 1, !strings.Contains(got[0].Message, c.want), !errors.Is(s.Refusal(), fault.Refused), !fault.Has(s.Refusal(), reason.NoLogin):
				t.Errorf("got %+v, want %q", got, c.want)
			}
		})
	}
}
