package login

import (
	"context"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/tool"
)

// becomesRoot says whether a user who has logged in can get a shell as root.
func becomesRoot(ctx context.Context, sys system, u account, all accounts) answer {
	if u.Uid == 0 {
		return granted
	}
	if canUseSu(sys, u, all) {
		return granted
	}
	result := sys.bySudo(ctx, u, all)
	if hasContent(sys, "/etc/doas.conf") {
		return anyOf(result, cannotTell("doas may allow it"))
	}
	if u.hasPassword() && u.isInAdminGroup() && hasContent(sys, "/usr/lib/polkit-1/polkitd") {
		return anyOf(result, cannotTell("polkit may allow it"))
	}
	return result
}

func (u account) isInAdminGroup() bool {
	return slices.ContainsFunc(u.groups, func(group string) bool { return group == "wheel" || group == "sudo" || group == "root" })
}

var (
	wheelOnly = regexp.MustCompile(`(?m)^\s*auth\s+requi\w+\s+(pam_wheel)\.so`)
	// These let sudo take an SSH key or a token in place of a password.
	keyModule = regexp.MustCompile(`(?m)^\s*auth\s[^#\n]*\b(pam_(?:ssh_agent\w*|rssh|ussh|u2f|yubico))\.so`)
)

func canUseSu(sys system, u account, all accounts) bool {
	return all.rootHasPassword() && isSetuid(sys, "/bin/su") && (u.isInAdminGroup() || findInSettings(sys, wheelOnly, "pam.d/su") == "")
}

func isSetuid(sys system, program string) bool {
	info, err := sys.stat(program)
	return err == nil && info.Mode()&fs.ModeSetuid != 0
}

// sudoIsBroken matches what sudo says when it works for nobody.
var sudoIsBroken = regexp.MustCompile(`no valid sudoers sources|error initializing|unable to load plugins|error while loading shared libraries`)

func (sys running) bySudo(ctx context.Context, u account, all accounts) answer {
	program, err := tool.Sudo.Path()
	if err != nil {
		return refuse("it can log in, but sudo is not installed")
	}
	if !isSetuid(sys, program) {
		return refuse("it can log in, but %s is not setuid", program)
	}
	// Root may list anybody's rules, and is asked for no password.
	output, code := run(ctx, tool.Sudo, "-n", "-l", "-U", u.Name)
	rules := parseSudoList(output)
	switch {
	case code > 0 && sudoIsBroken.MatchString(output):
		return refuse("it can log in, but sudo fails: %s", lastLine(output))
	case !rules.understood:
		return cannotTell("sudo -l says: %s", lastLine(output))
	case !rules.rootShell:
		return refuse("it can log in, but sudo gives it no shell as root")
	case !rules.asksPassword, rules.rootsPassword && all.rootHasPassword(), !rules.rootsPassword && u.hasPassword():
		return granted
	case u.password == "" || findInSettings(sys, keyModule, "pam.d/sudo", "pam.d/common-auth", "pam.d/system-auth") != "":
		return cannotTell("PAM may let sudo do without a password")
	}
	return refuse("it can log in, but sudo asks for a password that is not set")
}

// sudoRules is what matters here of the output of "sudo -l".
type sudoRules struct {
	understood, rootShell       bool
	asksPassword, rootsPassword bool
}

var (
	// A rule reads "(ALL : ALL) NOPASSWD: /bin/ls, PASSWD: ALL".
	sudoRule   = regexp.MustCompile(`^\s+\(([^:)]*)[^)]*\) (.*)`)
	rootShells = []string{"su", "sh", "bash", "dash", "zsh"}
)

func parseSudoList(output string) (r sudoRules) {
	authenticate, inDefaults := true, false
	for line := range strings.Lines(output) {
		rule := sudoRule.FindStringSubmatch(line)
		switch {
		case strings.Contains(line, " is not allowed to run sudo"):
			r.understood = true
		case rule != nil:
			r.understood = true
			if runsAsRoot(strings.Split(strings.TrimSpace(rule[1]), ", ")) {
				r.apply(rule[2], authenticate)
			}
		case !strings.HasPrefix(line, " "):
			inDefaults = strings.HasPrefix(line, "Matching Defaults")
		case inDefaults:
			for option := range strings.SplitSeq(strings.TrimSpace(line), ", ") {
				switch name, off := strings.CutPrefix(strings.TrimSuffix(option, ","), "!"); name {
				case "authenticate":
					authenticate = !off
				case "rootpw", "targetpw", "runaspw":
					r.rootsPassword = !off
				}
			}
		}
	}
	return r
}

func runsAsRoot(users []string) (allowed bool) {
	for _, user := range users {
		if name, negated := strings.CutPrefix(user, "!"); name == "ALL" || name == "root" || name == "#0" {
			allowed = !negated
		}
	}
	return allowed
}

// apply evaluates the commands of one rule. A tag applies to the commands after it, and the last
// rule for a command wins.
func (r *sudoRules) apply(commands string, asksPassword bool) {
	for command := range strings.SplitSeq(commands, ", ") {
		for word := range strings.FieldsSeq(command) {
			if word == "NOPASSWD:" || word == "PASSWD:" {
				asksPassword = word == "PASSWD:"
			}
			if strings.HasSuffix(word, ":") || strings.Contains(word, "=") {
				continue // a tag or an option
			}
			switch {
			case word == "!ALL":
				r.rootShell = false
			case word == "ALL":
				r.rootShell, r.asksPassword = true, asksPassword
			case word[0] != '!' && slices.Contains(rootShells, path.Base(word)):
				r.rootShell, r.asksPassword = true, asksPassword && (r.asksPassword || !r.rootShell)
			}
			break
		}
	}
}
