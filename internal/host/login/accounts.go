package login

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/passwd"
)

// account is a local user.
type account struct {
	Name, Home, Shell string
	Uid, Gid          int
	groups            []string
	gids              []int
	// ownGroup is set if no other user is listed in its primary group.
	ownGroup bool
	password string // hashed
	// shadow is its line in /etc/shadow, if it has one.
	shadow passwd.Entry
}

type accounts []account

// readAccounts reads the files in /etc, and those that some images keep in /usr/lib.
func readAccounts() (accounts, error) {
	var failed error
	read := func(names ...string) (all string) {
		for _, name := range names {
			text, err := os.ReadFile(name)
			all, failed = all+string(text)+"\n", errors.Join(failed, unlessAbsent(err))
		}
		return all
	}
	all := parseAccounts(read("/etc/passwd", "/usr/lib/passwd"), read("/etc/group", "/usr/lib/group"), read("/etc/shadow"))
	return all, failed
}

// parseAccounts follows libc: the first line with a name counts, and a line whose ids are not numbers is skipped.
func parseAccounts(users, groups, shadows string) (all accounts) {
	shadow := map[string]passwd.Entry{}
	for _, e := range slices.Backward(parseTable(shadows)) {
		shadow[e[passwd.Name]] = e
	}
	groupTable, seen := parseTable(groups), map[string]bool{}
	for _, e := range parseTable(users) {
		name := e[passwd.Name]
		uid, hasUID := e.Number(passwd.ID)
		gid, hasGID := e.Number(passwd.PrimaryGroup)
		if seen[name] || !hasUID || !hasGID {
			continue
		}
		seen[name] = true
		a := account{
			Name: name, Home: e.Field(passwd.Home), Shell: cmp.Or(e.Field(passwd.Shell), "/bin/sh"),
			Uid: int(uid), Gid: int(gid), gids: []int{int(gid)}, password: e[passwd.Password], shadow: shadow[name],
		}
		if a.shadow != nil {
			a.password = a.shadow[passwd.Password]
		}
		if !givesNoShell(a.Shell) {
			a.join(groupTable)
		}
		all = append(all, a)
	}
	return all
}

// parseTable ignores the white space around each line.
func parseTable(text string) (t passwd.Table) {
	for line := range strings.Lines(text) {
		t = append(t, passwd.Accounts(strings.TrimSpace(line), passwd.Password+1)...)
	}
	return t
}

func (u *account) join(groups passwd.Table) {
	for _, g := range groups {
		gid, hasGID := g.Number(passwd.ID)
		switch members := g.List(passwd.Members); {
		case !hasGID:
			continue
		case int(gid) == u.Gid:
			u.ownGroup = !slices.ContainsFunc(members, func(member string) bool { return member != u.Name })
		case !slices.Contains(members, u.Name):
			continue
		}
		u.groups, u.gids = append(u.groups, g[passwd.Name]), append(u.gids, int(gid))
	}
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// candidates returns the account named first, and then all the others that have a shell.
func (all accounts) candidates(first string) (found []account) {
	for _, u := range all {
		if u.Name == first {
			found = slices.Insert(found, 0, u)
		} else if !givesNoShell(u.Shell) {
			found = append(found, u)
		}
	}
	return found
}

func (all accounts) rootHasPassword() bool {
	return slices.ContainsFunc(all, func(u account) bool { return u.Name == "root" && u.hasPassword() })
}

func givesNoShell(program string) bool {
	return slices.Contains([]string{"nologin", "false", "true", "echo", "sync", "halt", "shutdown", "git-shell", "internal-sftp", "sftp-server"}, path.Base(program))
}

// hasPassword is false for a hash that no password matches, such as "*" or one that begins with "!".
func (u account) hasPassword() bool {
	const shortestHash = 13
	return len(u.password) >= shortestHash && !strings.ContainsAny(u.password[:1], "!*")
}

// days returns a field of the line in /etc/shadow, or -1 if that is not set.
func (u account) days(field int) int {
	if n, ok := u.shadow.Number(field); ok {
		return int(n)
	}
	return -1
}

// isOpen says whether the account itself allows a login, whichever way the user authenticates.
func (u account) isOpen(sys system, withPAM bool) answer {
	today := int(time.Now().Unix() / (24 * 60 * 60))
	changed, maxAge, inactive, expiry := u.days(passwd.LastChange), u.days(passwd.MaxAge), u.days(passwd.Inactive), u.days(passwd.Expiry)
	aged := changed > 0 && maxAge >= 0 && today > changed+maxAge
	shell, err := sys.stat(u.Shell)
	_, noLoginErr := sys.stat("/etc/nologin")
	switch {
	case givesNoShell(u.Shell):
		return refuse("its shell is %s", u.Shell)
	case err != nil || !shell.Mode().IsRegular() || shell.Mode()&0o111 == 0:
		return refuse("its shell %s is missing, or cannot be run", u.Shell)
	case expiry > 0 && today >= expiry:
		return refuse("the account has expired")
	case !withPAM && strings.HasPrefix(u.password, "!"):
		return refuse("the account is locked, and sshd has UsePAM no")
	case withPAM && aged && inactive >= 0 && today > changed+maxAge+inactive:
		return refuse("its password expired too long ago")
	case withPAM && (aged || changed == 0) && u.Uid != 0 && u.password != "" && !u.hasPassword():
		return refuse("it must change its password, and has none")
	case u.Uid != 0 && noLoginErr == nil:
		return refuse("/etc/nologin exists")
	}
	return granted
}

var (
	directorySource = regexp.MustCompile(`(?m)^\s*(?:passwd|group|sudoers):[^#\n]*\b(ldap|winbind|nis|nisplus|\w*oslogin|aad|himmelblau|authd|kanidm|tacplus|extrausers|db)\b`)
	directoryModule = regexp.MustCompile(`(?m)^\s*-?auth\s[^#\n]*\b(pam_(?:ldap|krb5|radius\w*|tacplus))\.so`)
)

// directoryService names a service, such as LDAP, that has accounts or passwords which are not
// in the files. Many images list sss and systemd in nsswitch.conf without using them, so those
// count only if they are configured.
func directoryService(sys system) string {
	for _, pattern := range []string{"/etc/sssd/sssd.conf", "/etc/sssd/conf.d/*.conf", "/var/lib/systemd/home/*.identity", "/etc/userdb/*.user"} {
		if found := sys.glob(pattern); len(found) > 0 {
			return found[0]
		}
	}
	return cmp.Or(findInSettings(sys, directorySource, "nsswitch.conf"),
		findInSettings(sys, directoryModule, "pam.d/sshd", "pam.d/common-auth", "pam.d/password-auth"))
}

// findInSettings returns the first group of the pattern's first match. It reads each file from /etc, or else
// from the vendor's directories.
func findInSettings(sys system, pattern *regexp.Regexp, names ...string) string {
	for _, name := range names {
		for _, dir := range []string{"/etc/", "/usr/etc/", "/usr/lib/"} {
			text, err := sys.readFile(dir + name)
			if match := pattern.FindSubmatch(text); match != nil {
				return string(match[1])
			} else if err == nil {
				break
			}
		}
	}
	return ""
}

func hasContent(sys system, name string) bool {
	info, err := sys.stat(name)
	return err == nil && info.Size() > 0
}
