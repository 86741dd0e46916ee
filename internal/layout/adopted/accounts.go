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
	"syscall"

	"github.com/osupgrade/osupgrade/internal/judge"
)

// table is a file such as passwd: lines of fields, of which the first is a name.
type table [][]string

// The fields that are used here.
const (
	passwordField, idField, groupField, homeField, shellField = 1, 2, 3, 5, 6
	membersField                                              = 3
)

// readTable passes over lines that are too short to mean anything.
func readTable(root *os.Root, name string, fields int) (t table, err error) {
	text, err := root.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for line := range strings.Lines(string(text)) {
		if row := strings.Split(strings.TrimRight(line, "\r\n"), ":"); len(row) >= fields && row[0] != "" && !strings.ContainsAny(row[0][:1], "#+-") {
			t = append(t, row)
		}
	}
	return t, err
}

func (t table) named(name string) []string {
	if i := slices.IndexFunc(t, func(row []string) bool { return row[0] == name }); i >= 0 {
		return t[i]
	}
	return nil
}

// with replaces the row of that name, or adds one.
func (t table) with(row []string) table {
	if i := slices.IndexFunc(t, func(other []string) bool { return other[0] == row[0] }); i >= 0 {
		t[i] = row
		return t
	}
	return append(t, row)
}

// accountFiles gives the least number of fields in each.
var accountFiles = map[string]int{"passwd": 7, "shadow": 2, "group": 4, "gshadow": 4, "subuid": 3, "subgid": 3}

// accounts is the account files of one system, by name.
type accounts struct {
	files map[string]table
	// logins are the users that people log in as. owners are others whose files the node gets.
	logins, owners []string
}

func readAccounts(etc string) (a accounts, err error) {
	root, err := os.OpenRoot(etc)
	if err != nil {
		return a, err
	}
	defer root.Close()
	a.files = map[string]table{}
	for name, fields := range accountFiles {
		if a.files[name], err = readTable(root, name, fields); err != nil {
			return a, err
		}
	}
	return a, nil
}

func (s *Survey) lookAtAccounts() (err error) {
	if s.people, err = readAccounts(filepath.Join(s.RootDir, "etc")); err != nil {
		return err
	}
	const firstPerson, lastPerson = 1000, 60000
	for _, user := range s.people.files["passwd"] {
		id, _ := strconv.Atoi(user[idField])
		hasShell := !slices.Contains([]string{"nologin", "false", "sync"}, path.Base(user[shellField]))
		if user[idField] == "0" || id >= firstPerson && id <= lastPerson || hasShell && s.canLogIn(user) {
			s.people.logins = appendNew(s.people.logins, user[0])
		}
	}
	for _, line := range s.old.Lines("etc/nsswitch.conf") {
		if sources := strings.Fields(line); sources[0] == "passwd:" && (slices.Contains(sources, "ldap") || slices.Contains(sources, "winbind") || s.old.Has("etc/sssd/sssd.conf")) {
			s.warn("logins from a directory service are not carried: make sure of a local account")
		}
	}
	return nil
}

func (s *Survey) canLogIn(user []string) bool {
	password := user[passwordField]
	if shadow := s.people.files["shadow"].named(user[0]); shadow != nil {
		password = shadow[passwordField]
	}
	return strings.HasPrefix(password, "$") || len(s.old.Lines(user[homeField]+"/.ssh/authorized_keys")) > 0
}

// noteOwner keeps the name of whoever owns a path that the node gets.
func (s *Survey) noteOwner(info fs.FileInfo) {
	id := strconv.Itoa(int(info.Sys().(*syscall.Stat_t).Uid))
	for _, user := range s.people.files["passwd"] {
		if user[idField] == id && !slices.Contains(s.people.logins, user[0]) {
			s.people.owners = appendNew(s.people.owners, user[0])
		}
	}
}

// shellIn gives the user's shell, or the nearest that the image has.
func shellIn(image judge.Files, user []string) string {
	choices := []string{user[shellField], "/usr/bin/" + path.Base(user[shellField]), "/bin/bash", "/bin/sh"}
	if slices.Contains([]string{"nologin", "false"}, path.Base(user[shellField])) {
		choices = []string{user[shellField], "/usr/sbin/nologin", "/bin/false"}
	}
	if i := slices.IndexFunc(choices, func(shell string) bool { return shell != "" && image.Has(shell) }); i >= 0 {
		return choices[i]
	}
	return user[shellField]
}

// carryInto adds the users to a new /etc, whose image has been given the old system's ids.
func (old accounts) carryInto(etc string, image judge.Files) error {
	node, err := readAccounts(etc)
	if err != nil {
		return err
	}
	users := slices.Concat(old.logins, slices.DeleteFunc(slices.Clone(old.owners), func(name string) bool { return node.files["passwd"].named(name) != nil }))
	ownGroups := map[string]bool{}
	for _, name := range users {
		user := slices.Clone(old.files["passwd"].named(name))
		user[shellField], ownGroups[user[groupField]] = shellIn(image, user), true
		node.files["passwd"] = node.files["passwd"].with(user)
		if shadow := old.files["shadow"].named(name); shadow != nil {
			node.files["shadow"] = node.files["shadow"].with(shadow)
		}
	}
	isOthers := func(name string) bool { return !slices.Contains(users, name) }
	for _, file := range []string{"subuid", "subgid"} {
		node.files[file] = slices.Concat(
			slices.DeleteFunc(node.files[file], func(row []string) bool { return !isOthers(row[0]) }),
			slices.DeleteFunc(slices.Clone(old.files[file]), func(row []string) bool { return isOthers(row[0]) }))
	}
	for _, group := range old.files["group"] {
		if members := slices.DeleteFunc(strings.Split(group[membersField], ","), isOthers); len(members) > 0 || ownGroups[group[idField]] {
			node.join("group", []string{group[0], "x", group[idField], ""}, members)
			if len(node.files["gshadow"]) > 0 {
				node.join("gshadow", []string{group[0], "!", "", ""}, members)
			}
		}
	}
	return node.write(etc)
}

// join adds members to a group, which is made as given if it is missing.
func (a accounts) join(file string, group, members []string) {
	if found := a.files[file].named(group[0]); found != nil {
		group = found
	}
	all := appendNew(strings.FieldsFunc(group[membersField], func(r rune) bool { return r == ',' }), members...)
	group[membersField] = strings.Join(all, ",")
	a.files[file] = a.files[file].with(group)
}

// write keeps the owner and the mode of a file that exists.
func (a accounts) write(etc string) error {
	root, err := os.OpenRoot(etc)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, t := range a.files {
		var text strings.Builder
		for _, row := range t {
			text.WriteString(strings.Join(row, ":") + "\n")
		}
		mode := fs.FileMode(0o644)
		if strings.HasSuffix(name, "shadow") {
			mode = 0o600
		}
		if len(t) > 0 {
			err = errors.Join(err, root.WriteFile(name, []byte(text.String()), mode))
		}
	}
	return err
}
