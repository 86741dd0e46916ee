package inventory

import (
	"crypto/md5"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/judge"
)

// UnitDir has the machine's units, and the links that enable them.
const UnitDir = "/etc/systemd/system"

// On Debian these have an empty file for each link that a package's script has made to enable a unit.
const enabledByScript, userEnabledByScript = "/var/lib/systemd/deb-systemd-helper-enabled", "/var/lib/systemd/deb-systemd-user-helper-enabled"

var (
	// generated are the caches, indexes, backups and descriptions of the system that programs keep in /etc.
	generated = strings.Fields(`
		*.dpkg-* *.ucf-* *.rpmnew *.rpmsave *.rpmorig *.pam-old __pycache__
		/etc/passwd- /etc/shadow- /etc/group- /etc/gshadow- /etc/subuid- /etc/subgid- /etc/.pwd.lock /etc/.updated /etc/mtab
		/etc/*-release /etc/system-release-cpe /etc/debian_version /etc/nologin
		/etc/alternatives /etc/python3/debian_config /etc/runit/runsvdir /etc/shells /etc/mailcap /etc/xml /etc/sgml /etc/init.d/.depend.* /etc/console-setup/cached_*
		/etc/ld.so.cache /etc/udev/hwdb.bin /etc/blkid.tab* /etc/lvm/archive /etc/lvm/backup /etc/lvm/cache /etc/apparmor.d/cache
		/etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/java /etc/pki/ca-trust/extracted /etc/ca-certificates/extracted
		/etc/crypto-policies/back-ends /etc/crypto-policies/state /etc/authselect /etc/pam.d/common-*-pc`)

	// generatedLinks are the directories in which a program keeps one link for each packaged file.
	generatedLinks = []string{"/etc/ssl/certs", "/etc/rc?.d", "/etc/fonts/conf.d", "/etc/pam.d", "/etc/nsswitch.conf", "/etc/dconf"}
)

// isScriptedLink is for a link that no package owns.
func (s System) isScriptedLink(name, target string) bool {
	if link, isUnit := strings.CutPrefix(name, UnitDir); isUnit {
		return target != "/dev/null" && s.files.Has(enabledByScript+link)
	}
	if link, isUnit := strings.CutPrefix(name, "/etc/systemd/user"); isUnit {
		return target != "/dev/null" && s.files.Has(userEnabledByScript+link)
	}
	resolved, _, _ := judge.Resolve(os.DirFS(s.Root), name)
	// update-ca-certificates links the machine's own certificates again on the node.
	return Matches(name, generatedLinks...) && (s.Packages.Owns("/"+resolved) || Matches("/"+resolved, generated...) || strings.HasPrefix(resolved, "usr/"))
}

// isScriptedFile is for a regular file that no package owns. Most scripts copy a packaged template, or write only comments.
func (s System) isScriptedFile(name string, shipped map[string]bool) (bool, error) {
	const largestTemplate = 1 << 20
	info, err := os.Stat(s.path(name))
	if err != nil || info.Size() > largestTemplate {
		return false, err
	}
	content, err := os.ReadFile(s.path(name))
	switch {
	case err != nil:
		return false, err
	case len(s.files.Lines(name)) == 0, shipped[fmt.Sprintf("%x", md5.Sum(content))], shipped[fmt.Sprintf("%x", sha256.Sum256(content))]:
		return true, nil
	case name == "/etc/nsswitch.conf":
		return s.isScriptedNSSwitch(), nil
	case name == "/etc/ca-certificates.conf":
		return !slices.ContainsFunc(s.files.Lines(name), func(line string) bool {
			distrusted, ok := strings.CutPrefix(line, "!")
			return ok && s.files.Has("/usr/share/ca-certificates/"+distrusted)
		}), nil
	}
	stack, isCommon := strings.CutPrefix(name, "/etc/pam.d/common-")
	return isCommon && s.isScriptedPAM(stack), nil
}

// addedToNSSwitch are the words that Debian's libnss packages add to nsswitch.conf when they are installed.
var addedToNSSwitch = strings.Fields(`systemd myhostname mymachines resolve [!UNAVAIL=return] mdns4_minimal [NOTFOUND=return] sss automount:`)

func (s System) isScriptedNSSwitch() bool {
	words := func(file string) []string {
		return slices.DeleteFunc(strings.Fields(strings.Join(s.files.Lines(file), " ")), func(word string) bool { return slices.Contains(addedToNSSwitch, word) })
	}
	return slices.Equal(words("/etc/nsswitch.conf"), words("/usr/share/libc-bin/nsswitch.conf"))
}

// isScriptedPAM reports whether one of Debian's common-* files has exactly the modules of its template and of the
// default profiles. pam-auth-update records in /var/lib/pam what it has written.
func (s System) isScriptedPAM(stack string) bool {
	written := s.files.Lines("/var/lib/pam/" + stack)
	for _, line := range written {
		if profile, ok := strings.CutPrefix(line, "Module: "); ok && slices.Contains(s.files.Lines(path.Join("/usr/share/pam-configs", profile)), "Default: no") {
			return false
		}
	}
	return slices.Equal(pamModules(s.files.Lines("/etc/pam.d/common-"+stack)), pamModules(append(written, s.files.Lines("/usr/share/pam/common-"+stack)...)))
}

// pamModules gives each line's module and arguments, sorted. It leaves out the control, whose jumps pam-auth-update computes.
func pamModules(lines []string) (modules []string) {
	for _, line := range lines {
		words := strings.Fields(line)
		if i := slices.IndexFunc(words, func(word string) bool { return strings.HasSuffix(word, ".so") }); i >= 0 {
			modules = append(modules, strings.Join(words[i:], " "))
		} else if words[0] == "@include" {
			modules = append(modules, line)
		}
	}
	slices.Sort(modules)
	return modules
}
