package login

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/subpath"
)

const (
	// MainConfig is where sshd's settings begin.
	MainConfig = "/etc/ssh/sshd_config"
	// VendorConfig is what SUSE's sshd reads if there is no MainConfig.
	VendorConfig = "/usr/etc/ssh/sshd_config"
)

// ConfigFile is a file of sshd's settings.
type ConfigFile struct{ Name, Text string }

// ConfigFiles lists the files that sshd loads, with the main one first. It fails if one cannot be read, and then
// still gives the others.
func (f Files) ConfigFiles() (files []ConfigFile, failed error) {
	names := []string{MainConfig}
	if !f.Has(MainConfig) && f.Has(VendorConfig) {
		names = []string{VendorConfig}
	}
	for i := 0; i < len(names); i++ {
		text, err := f.readText(names[i])
		if err != nil {
			failed = err
			continue
		}
		files = append(files, ConfigFile{names[i], text})
		for line := range strings.Lines(text) {
			for _, name := range f.included(parseDirective(line)) {
				if !slices.Contains(names, name) {
					names = append(names, name)
				}
			}
		}
	}
	return files, failed
}

// directive is one line of sshd's settings. Its keyword is in lower case, and is empty for a comment.
type directive struct {
	keyword string
	args    []string
}

var (
	directiveLine = regexp.MustCompile(`^\s*(\w+)[\s=]+(.*)`)
	argument      = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\S)+`)
	unquote       = strings.NewReplacer(`"`, "", "'", "")
)

func parseDirective(line string) (d directive) {
	match := directiveLine.FindStringSubmatch(line)
	if match == nil {
		return d
	}
	for _, word := range argument.FindAllString(match[2], -1) {
		if word[0] == '#' {
			break
		}
		d.args = append(d.args, unquote.Replace(word))
	}
	d.keyword = strings.ToLower(match[1])
	return d
}

// included lists the files that an Include line loads.
func (f Files) included(d directive) (names []string) {
	if d.keyword != "include" {
		return nil
	}
	for _, pattern := range d.args {
		if !path.IsAbs(pattern) {
			pattern = path.Join(path.Dir(MainConfig), pattern)
		}
		names = append(names, f.glob(pattern)...)
	}
	return names
}

// Need is a path that a file of settings depends on.
type Need struct {
	// Setting is sshd's keyword, or the kind of PAM rule.
	Setting string
	Path    string
}

var (
	fileSettings = []string{
		"HostKey", "HostCertificate", "AuthorizedKeysFile", "AuthorizedPrincipalsFile", "TrustedUserCAKeys", "RevokedKeys", "ChrootDirectory",
	}
	commandSettings = []string{"AuthorizedKeysCommand", "AuthorizedPrincipalsCommand", "ForceCommand"}
	// distributionIncludes describe what one distribution's sshd can do. Another sshd does well without them.
	distributionIncludes = []string{"/etc/crypto-policies", "/usr"}
	anyUser              = strings.NewReplacer("%%", "%", "%u", "*", "%U", "*")
)

// NamedIn lists the paths of this system that a file of sshd's settings names. It leaves out those in a user's
// home, and those that a boot makes.
func (f Files) NamedIn(config ConfigFile) (needs []Need) {
	add := func(setting string, names []string) {
		for _, name := range names {
			if f.Has(name) && !subpath.Within(name, madeAtBoot...) {
				needs = append(needs, Need{setting, name})
			}
		}
	}
	for line := range strings.Lines(config.Text) {
		d := parseDirective(line)
		add("Include", slices.DeleteFunc(f.included(d), func(name string) bool { return subpath.Within(name, distributionIncludes...) }))
		for _, setting := range slices.Concat(fileSettings, commandSettings) {
			for i, arg := range d.args {
				if strings.EqualFold(setting, d.keyword) && path.IsAbs(arg) && (i == 0 || slices.Contains(fileSettings, setting)) {
					add(setting, f.glob(anyUser.Replace(arg)))
				}
			}
		}
	}
	return needs
}
