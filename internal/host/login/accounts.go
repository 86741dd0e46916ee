package login

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/user"
)

// account is a local user.
type account struct {
	user.User
	groups []string
	gids   []int
	// ownGroup is set if no other user is listed in its primary group.
	ownGroup bool
	password string // hashed
	aging    []string
}

// The fields of aging, which follow the password in /etc/shadow. They count days.
const lastChangeField, maxAgeField, inactiveField, expiryField = 0, 2, 4, 5

type accounts []account

// readAccounts reads the files in /etc, and those that some images keep in /usr/lib.
func readAccounts() (all accounts, err error) {
	var users []user.User
	var groups []user.Group
	for _, dir := range []string{"/etc", "/usr/lib"} {
		moreUsers, usersErr := user.ParsePasswdFile(dir + "/passwd")
		moreGroups, groupsErr := user.ParseGroupFile(dir + "/group")
		users, groups = append(users, moreUsers...), append(groups, moreGroups...)
		err = errors.Join(err, unlessAbsent(usersErr), unlessAbsent(groupsErr))
	}
	text, shadowErr := os.ReadFile("/etc/shadow")
	shadow := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		shadow[fields[0]] = fields[1:]
	}
	seen := map[string]bool{}
	for _, u := range users {
		if seen[u.Name] || u.Name == "" || strings.ContainsAny(u.Name[:1], "#+-") {
			continue
		}
		seen[u.Name] = true
		u.Shell = cmp.Or(u.Shell, "/bin/sh")
		a := account{User: u, password: u.Pass, gids: []int{u.Gid}}
		if fields := shadow[u.Name]; len(fields) > 0 {
			a.password, a.aging = fields[0], fields[1:]
		}
		if !givesNoShell(u.Shell) {
			a.join(groups)
		}
		all = append(all, a)
	}
	return all, errors.Join(err, unlessAbsent(shadowErr))
}

func (u *account) join(groups []user.Group) {
	for _, g := range groups {
		if g.Gid == u.Gid {
			u.ownGroup = !slices.ContainsFunc(g.List, func(member string) bool { return member != u.Name })
		} else if !slices.Contains(g.List, u.Name) {
			continue
		}
		u.groups, u.gids = append(u.groups, g.Name), append(u.gids, g.Gid)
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

// days gives -1 for a field of aging that is not set.
func (u account) days(field int) int {
	if field < len(u.aging) {
		if n, err := strconv.Atoi(u.aging[field]); err == nil {
			return n
		}
	}
	return -1
}

// isOpen says whether the account itself allows a login, whichever way the user authenticates.
func (u account) isOpen(withPAM bool) answer {
	today := int(time.Now().Unix() / (24 * 60 * 60))
	changed, maxAge, inactive, expiry := u.days(lastChangeField), u.days(maxAgeField), u.days(inactiveField), u.days(expiryField)
	aged := changed > 0 && maxAge >= 0 && today > changed+maxAge
	shell, err := os.Stat(u.Shell)
	_, noLoginErr := os.Stat("/etc/nologin")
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
func directoryService() string {
	for _, pattern := range []string{"/etc/sssd/sssd.conf", "/etc/sssd/conf.d/*.conf", "/var/lib/systemd/home/*.identity", "/etc/userdb/*.user"} {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return found[0]
		}
	}
	return cmp.Or(findInSettings(directorySource, "nsswitch.conf"),
		findInSettings(directoryModule, "pam.d/sshd", "pam.d/common-auth", "pam.d/password-auth"))
}

// findInSettings returns the first group of the pattern's first match. It reads each file from /etc, or else
// from the vendor's directories.
func findInSettings(pattern *regexp.Regexp, names ...string) string {
	for _, name := range names {
		for _, dir := range []string{"/etc/", "/usr/etc/", "/usr/lib/"} {
			text, err := os.ReadFile(dir + name)
			if match := pattern.FindSubmatch(text); match != nil {
				return string(match[1])
			} else if err == nil {
				break
			}
		}
	}
	return ""
}

func hasContent(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Size() > 0
}
