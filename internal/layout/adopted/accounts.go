package adopted

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/passwd"
	"github.com/osupgrade/osupgrade/internal/judge"
)

// accountFiles has the number of fields that a line needs in each file. Shorter lines are dropped.
var accountFiles = map[string]int{"passwd": 7, "shadow": 2, "group": 4, "gshadow": 4, "subuid": 3, "subgid": 3}

// accounts is the account files of one system, by name.
type accounts struct {
	files map[string]passwd.Table
	// logins are the users that people log in as.
	logins []string
}

func readAccounts(etc string) (a accounts, err error) {
	root, err := os.OpenRoot(etc)
	if err != nil {
		return a, err
	}
	defer root.Close()
	a.files = map[string]passwd.Table{}
	for name, fields := range accountFiles {
		text, err := root.ReadFile(name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return a, err
		}
		a.files[name] = passwd.Accounts(string(text), fields)
	}
	return a, nil
}

func (s *Survey) lookAtAccounts() (err error) {
	if s.people, err = readAccounts(filepath.Join(s.RootDir, "etc")); err != nil {
		return err
	}
	const firstPerson, lastPerson = 1000, 60000
	for _, user := range s.people.files["passwd"] {
		id, _ := strconv.Atoi(user[passwd.ID])
		hasShell := !slices.Contains([]string{"nologin", "false", "sync"}, path.Base(user[passwd.Shell]))
		if user[passwd.ID] == "0" || id >= firstPerson && id <= lastPerson || hasShell && s.canLogIn(user) {
			s.people.logins = appendNew(s.people.logins, user[passwd.Name])
		}
	}
	for _, line := range s.old.Lines("etc/nsswitch.conf") {
		if sources := strings.Fields(line); sources[0] == "passwd:" && (slices.Contains(sources, "ldap") || slices.Contains(sources, "winbind") || s.old.Has("etc/sssd/sssd.conf")) {
			s.warn("logins from a directory service are not carried: make sure of a local account")
		}
	}
	return nil
}

func (s *Survey) canLogIn(user passwd.Entry) bool {
	password := user[passwd.Password]
	if shadow := s.people.files["shadow"].Find(user[passwd.Name]); shadow != nil {
		password = shadow[passwd.Password]
	}
	return strings.HasPrefix(password, "$") || len(s.old.Lines(user[passwd.Home]+"/.ssh/authorized_keys")) > 0
}

// shellIn gives the user's shell, or the nearest that the image has.
func shellIn(image judge.Files, user passwd.Entry) string {
	choices := []string{user[passwd.Shell], "/usr/bin/" + path.Base(user[passwd.Shell]), "/bin/bash", "/bin/sh"}
	if slices.Contains([]string{"nologin", "false"}, path.Base(user[passwd.Shell])) {
		choices = []string{user[passwd.Shell], "/usr/sbin/nologin", "/bin/false"}
	}
	if i := slices.IndexFunc(choices, func(shell string) bool { return shell != "" && image.Has(shell) }); i >= 0 {
		return choices[i]
	}
	return user[passwd.Shell]
}

// missingFrom lists the users or groups whose name and id the node does not have.
func (old accounts) missingFrom(node accounts, file string) (names []string) {
	for _, e := range old.files[file] {
		if !slices.ContainsFunc(node.files[file], func(has passwd.Entry) bool {
			return has[passwd.Name] == e[passwd.Name] || has[passwd.ID] == e[passwd.ID]
		}) {
			names = append(names, e[passwd.Name])
		}
	}
	return names
}

// carryInto adds the logins, the accounts that the image lacks, and the groups' members to a new /etc, whose image
// has been given the old system's ids.
func (old accounts) carryInto(etc string, image judge.Files) error {
	node, err := readAccounts(etc)
	if err != nil {
		return err
	}
	users := appendNew(slices.Clone(old.logins), old.missingFrom(node, "passwd")...)
	for _, name := range users {
		user := slices.Clone(old.files["passwd"].Find(name))
		user[passwd.Shell] = shellIn(image, user)
		node.files["passwd"] = node.files["passwd"].Put(user)
		if shadow := old.files["shadow"].Find(name); shadow != nil {
			node.files["shadow"] = node.files["shadow"].Put(shadow)
		}
	}
	isOthers := func(name string) bool { return !slices.Contains(users, name) }
	for _, file := range []string{"subuid", "subgid"} {
		node.files[file] = slices.Concat(
			slices.DeleteFunc(node.files[file], func(row passwd.Entry) bool { return !isOthers(row[passwd.Name]) }),
			slices.DeleteFunc(slices.Clone(old.files[file]), func(row passwd.Entry) bool { return isOthers(row[passwd.Name]) }))
	}
	newGroups := old.missingFrom(node, "group")
	for _, group := range old.files["group"] {
		members := slices.DeleteFunc(group.List(passwd.Members), func(name string) bool { return node.files["passwd"].Find(name) == nil })
		if len(members) > 0 || slices.Contains(newGroups, group[passwd.Name]) {
			node.join("group", passwd.Entry{group[passwd.Name], "x", group[passwd.ID], ""}, members)
			if len(node.files["gshadow"]) > 0 {
				node.join("gshadow", passwd.Entry{group[passwd.Name], "!", "", ""}, members)
			}
		}
	}
	return node.write(etc)
}

// join adds members to a group, which is made as given if it is missing.
func (a accounts) join(file string, group passwd.Entry, members []string) {
	if found := a.files[file].Find(group[passwd.Name]); found != nil {
		group = found
	}
	all := appendNew(group.List(passwd.Members), members...)
	group[passwd.Members] = strings.Join(all, ",")
	a.files[file] = a.files[file].Put(group)
}

// write keeps the owner and the mode of a file that exists.
func (a accounts) write(etc string) error {
	root, err := os.OpenRoot(etc)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, t := range a.files {
		mode := fs.FileMode(0o644)
		if strings.HasSuffix(name, "shadow") {
			mode = 0o600
		}
		if len(t) > 0 {
			err = errors.Join(err, root.WriteFile(name, []byte(t.String()), mode))
		}
	}
	return err
}
