package merge

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/passwd"
	"github.com/osupgrade/osupgrade/internal/persist/ids"
)

// AccountEditor changes the account files of an /etc that is not in use yet.
type AccountEditor struct {
	etc string
	// files has the regular files, and old and lines their content as read and as edited.
	files      map[string]*entry
	old, lines map[string]lines
}

// EditAccounts reads the account files of an /etc. Nothing changes there before Save.
func EditAccounts(etc string) (*AccountEditor, error) {
	a := &AccountEditor{etc, map[string]*entry{}, map[string]lines{}, map[string]lines{}}
	for name, kind := range accountFiles {
		file, err := loadOne(filepath.Join(etc, name))
		if errors.Is(err, fs.ErrNotExist) || err == nil && !file.isFile() {
			continue
		} else if err != nil {
			return nil, err
		}
		data, err := file.read()
		if err != nil {
			return nil, err
		}
		a.files[name], a.old[name], a.lines[name] = file.withData(data), parseLines(data, kind.hasRanges()), parseLines(data, kind.hasRanges())
	}
	return a, nil
}

// Save writes the files that have changed, with the attributes that they had. As the
// shadow tools do, it keeps the former text of each beside it: passwd- for passwd.
func (a *AccountEditor) Save() error {
	for name, file := range a.files {
		if maps.Equal(a.old[name].text, a.lines[name].text) {
			continue
		}
		for name, e := range map[string]*entry{name + "-": file.unlocked(), name: file.withData(a.lines[name].bytes())} {
			if err := RemoveAll(filepath.Join(a.etc, name)); err != nil {
				return err
			}
			if err := e.create(filepath.Join(a.etc, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// put replaces the line of an account, or adds it.
func (a *AccountEditor) put(file, line string) {
	l, key := a.lines[file], lineKey{name: field(line, passwd.Name)}
	if l.text[key] != "" {
		l.text[key] = line
	} else {
		l.add(key, line)
	}
	a.lines[file] = l
}

// putWithShadow is put for passwd or group. If the account has no line in
// shadow or gshadow, it adds one with a locked password.
func (a *AccountEditor) putWithShadow(file, line string) {
	a.put(file, line)
	name, passwords, locked := field(line, passwd.Name), "shadow", ":!:::::::"
	if file == "group" {
		passwords, locked = "gshadow", ":!::"+field(line, passwd.Members)
	}
	if field(line, passwd.Password) == "x" && a.lines[passwords].named(name) == "" {
		a.put(passwords, name+locked)
	}
}

func withID(line string, n int, id uint32) string {
	e := passwd.Parse(line)
	e.Set(n, strconv.FormatUint(uint64(id), 10))
	return e.String()
}

// Renumber gives accounts new ids. If a group's id changes, so does the primary group of its users, except those in
// fixed. An account that is only in vendor, the image's /usr/lib, gets a line in /etc, which libc reads first.
func (a *AccountEditor) Renumber(to ids.Table, fixed ids.Numbers, vendor *AccountEditor) {
	lineOf := func(file, name string) string {
		if line := a.lines[file].named(name); line != "" {
			return line
		}
		return vendor.lines[file].named(name)
	}
	groups := map[string]uint32{}
	for _, name := range slices.Sorted(maps.Keys(to.Groups)) {
		groups[field(lineOf("group", name), passwd.ID)] = to.Groups[name]
		a.putWithShadow("group", withID(lineOf("group", name), passwd.ID, to.Groups[name]))
	}
	for _, key := range slices.Concat(a.lines["passwd"].order, vendor.lines["passwd"].order) {
		line := lineOf("passwd", key.name)
		if uid, moves := to.Users[key.name]; moves {
			line = withID(line, passwd.ID, uid)
		}
		_, stays := fixed[key.name]
		if gid, moves := groups[field(line, passwd.PrimaryGroup)]; moves && !stays {
			line = withID(line, passwd.PrimaryGroup, gid)
		}
		if line != lineOf("passwd", key.name) {
			a.putWithShadow("passwd", line)
		}
	}
}

// CompleteGroups leaves no gshadow line without its group, since systemd-sysusers stops at such a line. former
// lists the groups that earlier images had in /usr/lib: if the node still uses one, it is added to /etc/group.
// Any other line without a group is removed, unless the image ships it that way.
func (a *AccountEditor) CompleteGroups(former ids.Numbers, image, vendor *AccountEditor) (removed []string) {
	if a.files["group"] == nil {
		return nil
	}
	exists := func(name string) bool { return a.lines["group"].named(name)+vendor.lines["group"].named(name) != "" }
	taken, primary := valuesOf(passwd.ID, a.lines["group"], vendor.lines["group"]), valuesOf(passwd.PrimaryGroup, a.lines["passwd"])
	gshadow := a.lines["gshadow"]
	for _, name := range slices.Sorted(maps.Keys(former)) {
		gid, line := strconv.FormatUint(uint64(former[name]), 10), gshadow.named(name)
		used := primary[gid] || line != "" && line != image.lines["gshadow"].named(name)
		// A group that the image has in /etc is missing only because the node has deleted it.
		if !used || exists(name) || taken[gid] || image.lines["group"].named(name) != "" {
			continue
		}
		a.putWithShadow("group", fmt.Sprintf("%s:x:%s:%s", name, gid, field(line, passwd.Members)))
		taken[gid] = true
	}
	var kept lines
	for _, key := range a.lines["gshadow"].order {
		line := a.lines["gshadow"].text[key]
		isGroup := strings.Contains(line, ":") && (key.name == "" || passwd.IsName(key.name))
		shippedAlone := line == image.lines["gshadow"].text[key] && image.lines["group"].named(key.name) == ""
		if isGroup && !exists(key.name) && !shippedAlone {
			removed = append(removed, key.name)
		} else {
			kept.add(key, line)
		}
	}
	a.lines["gshadow"] = kept
	return removed
}

func valuesOf(n int, files ...lines) map[string]bool {
	values := map[string]bool{}
	for _, file := range files {
		for _, line := range file.text {
			values[field(line, n)] = true
		}
	}
	return values
}
