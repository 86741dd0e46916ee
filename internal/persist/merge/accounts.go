package merge

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/passwd"
	"github.com/osupgrade/osupgrade/internal/base/subpath"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// accountFile describes one of the files that accounts are spread over.
type accountFile struct {
	// main is the file that says whether an account exists.
	main string
	// kinds has the fields that need special treatment in a merge.
	kinds map[int]fieldKind
}

func (f accountFile) hasRanges() bool { return f.kinds[passwd.RangeStart] == start }

var accountFiles = map[string]accountFile{
	"passwd":  {main: "passwd", kinds: map[int]fieldKind{passwd.ID: number}},
	"shadow":  {main: "passwd", kinds: map[int]fieldKind{passwd.LastChange: timestamp}},
	"subuid":  {main: "passwd", kinds: map[int]fieldKind{passwd.RangeStart: start}},
	"subgid":  {main: "passwd", kinds: map[int]fieldKind{passwd.RangeStart: start}},
	"group":   {main: "group", kinds: map[int]fieldKind{passwd.ID: number, passwd.Members: members}},
	"gshadow": {main: "group", kinds: map[int]fieldKind{passwd.Admins: members, passwd.Members: members}},
}

// account identifies a user or a group. main is "passwd" or "group".
type account struct{ main, name string }

// fate is what a merge does with an account, in all the files that mention it.
type fate int

const (
	mergedByLine   fate = iota // each line is merged by itself
	deletedByNode              // it stays deleted
	droppedByImage             // it is removed
	keptAsChanged              // the image has dropped it, but the node has changed it
	keptAsGroup                // the image has dropped it, but it is the primary group of a user that stays
	keptAsOwn                  // the node has made it, and the image does not have it
)

type lineSides struct{ origin, node, next lines }

// emptied reports whether the node's file has lost all its lines, even root's.
func (f lineSides) emptied() bool { return len(f.node.order) == 0 && f.origin.named("root") != "" }

// accountMerge merges the account files together, so that no account ends up in only some of them.
type accountMerge struct {
	files map[string]lineSides
	fates map[account]fate
}

func newAccountMerge(etc sides) (*accountMerge, error) {
	a := &accountMerge{files: map[string]lineSides{}, fates: map[account]fate{}}
	for name, file := range accountFiles {
		s := etc.child(name)
		origin, originErr := s.origin.read()
		node, nodeErr := s.node.read()
		next, nextErr := s.next.read()
		if err := cmp.Or(originErr, nodeErr, nextErr); err != nil {
			return nil, err
		}
		if s.node.isFile() && s.next.isFile() {
			ranges := file.hasRanges()
			a.files[name] = lineSides{parseLines(origin, ranges), parseLines(node, ranges), parseLines(next, ranges)}
		}
	}
	a.decideFates()
	return a, nil
}

func (a *accountMerge) decideFates() {
	for _, main := range []string{"passwd", "group"} {
		f := a.files[main]
		for _, key := range slices.Concat(f.origin.order, f.node.order) {
			switch who, origin, node := (account{main, key.name}), f.origin.named(key.name), f.node.named(key.name); {
			case node == "":
				a.fates[who] = deletedByNode
			case f.next.named(key.name) != "":
			case origin == "", origin != node && madeOnNode(accountFiles[main].kinds, origin):
				a.fates[who] = keptAsOwn
			default:
				a.fates[who] = droppedByImage
			}
		}
	}
	for name, f := range a.files {
		for key, line := range f.node.text {
			if who := (account{accountFiles[name].main, key.name}); a.fates[who] == droppedByImage && line != f.origin.text[key] {
				a.fates[who] = keptAsChanged
			}
		}
	}
	users, ownGroups := a.files["passwd"], map[string]bool{}
	for key, line := range users.node.text {
		if users.next.named(key.name) == "" && a.fates[account{"passwd", key.name}] != droppedByImage {
			ownGroups[field(line, passwd.PrimaryGroup)] = true
		}
	}
	for key, line := range a.files["group"].node.text {
		if who := (account{"group", key.name}); a.fates[who] == droppedByImage && ownGroups[field(line, passwd.ID)] {
			a.fates[who] = keptAsGroup
		}
	}
}

// has reports whether the path is an account file that both sides have.
func (a *accountMerge) has(s sides) bool {
	if a == nil {
		return false
	}
	_, ok := a.files[strings.TrimPrefix(s.name, "/etc/")]
	return ok
}

func (m *merger) mergeAccountFile(s sides) (result, origin *entry) {
	name := strings.TrimPrefix(s.name, "/etc/")
	f := m.accounts.files[name]
	mine, origins := m.mergeAccountLines(name)
	// The content has been merged line by line. Merge the owner and the mode as for any other file.
	attributes := sides{name: s.name, origin: s.node.withData(nil), node: s.node.withData(nil), next: s.next.withData(nil)}
	if s.origin.isFile() {
		attributes.origin = s.origin.withData(nil)
	}
	result, origin = m.mergeParts(attributes, true)
	switch {
	case maps.Equal(mine.text, f.node.text):
		result = compose(s.node, result, result)
	case maps.Equal(mine.text, f.next.text):
		result = compose(s.next, result, result)
	default:
		result = result.withData(mine.bytes())
	}
	result.locks = s.node.locks
	return result, origin.withData(origins.bytes())
}

func (m *merger) mergeAccountLines(name string) (result, origins lines) {
	file, f := accountFiles[name], m.accounts.files[name]
	seen := map[lineKey]bool{}
	for _, key := range slices.Concat(f.node.order, f.next.order, f.origin.order) {
		if seen[key] {
			continue
		}
		seen[key] = true
		origin, node, next := f.origin.text[key], f.node.text[key], f.next.text[key]
		line, listedIn := mergeLine(file.kinds, origin, node, next), name
		switch fate := m.accounts.fates[account{file.main, key.name}]; {
		case (name == file.main || name == "shadow") && f.emptied():
			// Nobody can log in without these lines. List them as held back, so that restore can bring them back.
			line = mergedLine{"", origin, next != "", next}
		case fate == keptAsOwn && next == "":
			line = mergedLine{result: node, origin: origin}
		case fate == keptAsChanged, fate == keptAsGroup, fate == deletedByNode && name != file.main:
			// Keep the node's line, and list the change only once, under passwd or group.
			line, listedIn = mergedLine{node, origin, fate == keptAsChanged, next}, file.main
		case fate == deletedByNode:
		case fate == droppedByImage:
			line = mergedLine{}
		}
		if listedIn == name && (line.held || line.result != next) {
			m.noteAccount(name, key.name, origin, node, line.held)
		}
		if path := "/etc/" + listedIn; line.held && subpath.Within(path, m.Image...) {
			line.result, line.origin = line.restored, next
		} else if line.held && subpath.Within(path, m.Mine...) {
			line.origin = next
		}
		result.add(key, m.accounts.withoutRemovedUsers(file.kinds, line.result, node))
		origins.add(key, line.origin)
	}
	if file.hasRanges() {
		separateRanges(result, f.node)
	}
	return result, origins
}

func (m *merger) noteAccount(file, name, origin, node string, held bool) {
	kind := api.Changed
	if node == "" {
		kind = api.Deleted
	} else if origin == "" {
		kind = api.Added
	}
	// Clip the name, since a line with no colon is all name.
	m.changes = append(m.changes, api.Change{Path: "/etc/" + file, Account: text.Clip(name, 256), Kind: kind, HeldBack: held})
}

// withoutRemovedUsers removes from a group's members the users that the image has dropped. It also stops an image from
// adding a user that the node has deleted or renamed. Otherwise a later user with that name would be a member.
func (a *accountMerge) withoutRemovedUsers(kinds map[int]fieldKind, line, node string) string {
	fields := passwd.Parse(line)
	for i, kind := range kinds {
		if kind == members && i < len(fields) {
			listed := memberSet(field(node, i))
			fields[i] = strings.Join(slices.DeleteFunc(strings.Split(fields[i], ","), func(user string) bool {
				fate := a.fates[account{"passwd", user}]
				return fate == droppedByImage || fate == deletedByNode && !listed[user] && !a.files["passwd"].emptied()
			}), ",")
		}
	}
	return fields.String()
}
