package ids

import (
	"errors"
	"io"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/passwd"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// accountFile is a file that names accounts. Its path is relative to the tree.
type accountFile struct{ path, text string }

// Read lists the accounts of the system at root.
func Read(root string) (Table, error) {
	files, err := readFiles(root, "etc", "usr/lib")
	return tableOf(files), refuseTooLarge(err)
}

// ReadDir lists the accounts that exist in the passwd and group of a directory, such as an /etc.
func ReadDir(dir string) (Table, error) {
	files, err := readFiles(dir, ".")
	return tableOf(slices.DeleteFunc(files, accountFile.isSysusers)), err
}

func (f accountFile) isPasswd() bool   { return path.Base(f.path) == "passwd" }
func (f accountFile) isSysusers() bool { return strings.HasSuffix(f.path, ".conf") }

// readFiles returns the account files in order of precedence. It skips symbolic links.
func readFiles(root string, dirs ...string) (files []accountFile, err error) {
	top, err := beneath.Open(root)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	var lists, sysusers []string
	for _, dir := range dirs {
		lists, dir = append(lists, path.Join(dir, "passwd"), path.Join(dir, "group")), path.Join(dir, "sysusers.d")
		err := top.InDir(dir, func(d beneath.Dir) error {
			names, err := d.Names()
			for _, name := range slices.Sorted(slices.Values(names)) {
				if strings.HasSuffix(name, ".conf") {
					sysusers = append(sysusers, path.Join(dir, name))
				}
			}
			return err
		})
		if fault.IsIO(err) {
			return nil, err
		}
	}
	for _, name := range append(lists, sysusers...) {
		text, err := readFile(top, name)
		if errors.Is(err, ErrTooLarge) {
			return nil, tooLarge(path.Join("/", name))
		} else if fault.IsIO(err) {
			return nil, beneath.Failure("read", "/"+name, err)
		}
		files = append(files, accountFile{name, text})
	}
	return files, nil
}

func readFile(top beneath.Dir, name string) (text string, err error) {
	err = top.In(name, func(dir beneath.Dir, name string) error {
		if st, err := dir.Stat(name); err != nil || fileindex.TypeOf(&st) != fileindex.File {
			return err
		} else if st.Size > maxFile {
			return ErrTooLarge
		}
		f, err := dir.File(name)
		if err != nil {
			return err
		}
		defer f.Close()
		data, err := io.ReadAll(io.LimitReader(f, maxFile))
		text = string(data)
		return err
	})
	return text, err
}

// sysuser matches a line of sysusers.d that makes a user or a group: its type,
// name, id, and the group after a colon.
var sysuser = regexp.MustCompile(`^\s*(u!?|g)\s+"?([^\s"]+)"?(?:\s+"?(\d+|-)(?::([^\s"]+))?"?)?(\s|$)`)

func tableOf(files []accountFile) Table {
	t := Table{Numbers{}, Numbers{}}
	for _, f := range files {
		if f.isSysusers() {
			// In sysusers.d, a group's own line takes precedence over the group that a user's line implies.
			for line := range strings.Lines(f.text) {
				if m := sysuser.FindStringSubmatch(line); m != nil && m[1] == "g" {
					t.Groups.add(m[2], m[3])
				}
			}
			continue
		}
		numbers := t.Groups
		if f.isPasswd() {
			numbers = t.Users
		}
		for _, e := range passwd.Accounts(f.text, passwd.ID+1) {
			if _, hasID := e.Number(passwd.ID); hasID {
				numbers.add(e[passwd.Name], e[passwd.ID])
			}
		}
	}
	for _, f := range files {
		for line := range strings.Lines(f.text) {
			if m := sysuser.FindStringSubmatch(line); f.isSysusers() && m != nil && m[1] != "g" && t.Users.add(m[2], m[3]) && m[4] == "" {
				t.Groups.add(m[2], m[3])
			}
		}
	}
	return t
}

// add records a name's id, unless an earlier line has given it one: libc uses the first. It reports whether it did.
func (n Numbers) add(name, number string) bool {
	id, ok := parseID(number)
	if _, known := n[name]; known || !ok || !passwd.IsName(name) || !utf8.ValidString(name) {
		return false
	}
	n[name] = id
	return true
}

func parseID(number string) (uint32, bool) {
	if number == "" || number == "-" {
		return anyID, true
	}
	id, err := strconv.ParseUint(strings.TrimSpace(number), 10, 32)
	return uint32(id), err == nil
}

// rewrite returns the file's text with the node's ids. image has the image's accounts with their original ids.
func (m Map) rewrite(f accountFile, image Table) string {
	var out strings.Builder
	for line := range strings.Lines(f.text) {
		if f.isSysusers() {
			out.WriteString(m.rewriteSysuser(line, image))
			continue
		}
		body := strings.TrimRight(line, "\r\n")
		e := passwd.Parse(body)
		if f.isPasswd() {
			e.Set(passwd.ID, m.users.named(e[passwd.Name], e.Field(passwd.ID)))
			e.Set(passwd.PrimaryGroup, m.groups.numbered(e.Field(passwd.PrimaryGroup)))
		} else {
			e.Set(passwd.ID, m.groups.named(e[passwd.Name], e.Field(passwd.ID)))
		}
		out.WriteString(e.String() + line[len(body):])
	}
	return out.String()
}

func (m Map) rewriteSysuser(line string, image Table) string {
	match := sysuser.FindStringSubmatch(line)
	if match == nil {
		return line
	}
	kind, name, id, group := match[1], match[2], match[3], match[4]
	// In this form the id is that of a path's owner, which has been mapped already.
	if rest := line[len(match[0]):]; id == "" && strings.TrimSpace(rest) != "" {
		return line
	}
	newID, newGroup, before := m.users.named(name, id), m.groups.numbered(group), ""
	if kind == "g" {
		newID = m.groups.named(name, id)
	} else if _, hasGroup := image.Groups[name]; group == "" && hasGroup && m.groups.named(name, id) != newID {
		// Add a line for the user's group, or it would get the user's new id.
		if gid, moves := m.groups.byName[name]; moves || image.Groups[name] != anyID {
			if !moves {
				gid = image.Groups[name]
			}
			before = "g " + name + " " + format(gid) + "\n"
		}
	}
	if newID == id && newGroup == group {
		return before + line
	}
	if newGroup != "" {
		newID += ":" + newGroup
	}
	return before + kind + " " + name + " " + newID + match[5] + line[len(match[0]):]
}

func (m mapping) named(name, number string) string {
	if to, ok := m.byName[name]; ok {
		return format(to)
	}
	return number
}

func (m mapping) numbered(number string) string {
	if id, ok := parseID(number); ok && m.of(id) != id {
		return format(m.of(id))
	}
	return number
}

func format(id uint32) string { return strconv.FormatUint(uint64(id), 10) }
