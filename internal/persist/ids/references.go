package ids

import (
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// In the tmpfiles.d and unit files below these directories, systemd accepts an account's id in place of its name.
const settingsDirs = `^(etc|usr/local/lib|usr/lib|lib)/`

var (
	tmpfilesPath = regexp.MustCompile(settingsDirs + `tmpfiles\.d/[^/]+\.conf$`)
	unitPath     = regexp.MustCompile(settingsDirs + `systemd/system/[^/]+\.(service|socket|d/[^/]+\.conf)$`)
)

// mayNameNumbers reports whether a path of a tree is one of those settings.
func mayNameNumbers(name string) bool {
	return strings.Contains(name, "/tmpfiles.d/") && tmpfilesPath.MatchString(name) || strings.Contains(name, "/systemd/") && unitPath.MatchString(name)
}

// rewriteSettings returns the new text of each of the named files that changes. It skips symbolic links.
func (m Map) rewriteSettings(top beneath.Dir, names []string) (changed []accountFile, err error) {
	for _, name := range names {
		old, err := readFile(top, name)
		if fault.IsIO(err) {
			return nil, beneath.Failure("read", "/"+name, err)
		}
		rewrite := m.rewriteUnit
		if tmpfilesPath.MatchString(name) {
			rewrite = m.rewriteTmpfiles
		}
		if text := rewrite(old); text != old {
			changed = append(changed, accountFile{name, text})
		}
	}
	return changed, nil
}

var (
	// tmpfilesField may hold quoted or escaped spaces.
	tmpfilesField = regexp.MustCompile(`(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\\.|[^\s"'\\])+`)
	// numericOwner may have a colon in front, which applies it only to a file that is created.
	numericOwner = regexp.MustCompile(`^["']?:?\d+["']?$`)
	aclUser      = regexp.MustCompile(`(?:^|[\s,:"'])u(?:ser)?:\d+:`)
	aclGroup     = regexp.MustCompile(`(?:^|[\s,:"'])g(?:roup)?:\d+:`)
	digits       = regexp.MustCompile(`\d+`)
	word         = regexp.MustCompile(`\S+`)
)

// inText maps every number in a text.
func (m mapping) inText(text string) string { return digits.ReplaceAllStringFunc(text, m.numbered) }

// asOwner maps a user or a group that is given by its id, and leaves a name as it is.
func (m mapping) asOwner(owner string) string {
	return numericOwner.ReplaceAllStringFunc(owner, m.inText)
}

// rewriteTmpfiles maps the ids in a tmpfiles.d file. Its lines have a type, path, mode, user, group, age and argument.
func (m Map) rewriteTmpfiles(text string) string {
	const userField, groupField, argumentField = 3, 4, 6
	var out strings.Builder
	for line := range strings.Lines(text) {
		kind, n := strings.TrimSpace(line), -1
		out.WriteString(tmpfilesField.ReplaceAllStringFunc(line, func(field string) string {
			switch n++; {
			case strings.HasPrefix(kind, "#"):
			case n == userField:
				return m.users.asOwner(field)
			case n == groupField:
				return m.groups.asOwner(field)
			case n >= argumentField && strings.HasPrefix(strings.ToLower(kind), "a"):
				return aclGroup.ReplaceAllStringFunc(aclUser.ReplaceAllStringFunc(field, m.users.inText), m.groups.inText)
			}
			return field
		}))
	}
	return out.String()
}

var (
	userKeys  = []string{"User", "SocketUser"}
	groupKeys = []string{"Group", "SocketGroup", "SupplementaryGroups"}
	// ownRoot matches a service with a root directory of its own, in which the ids are not mapped.
	ownRoot = regexp.MustCompile(`(?m)^\s*Root(Directory|Image)[ \t]*=[ \t]*\S`)
)

func (m Map) rewriteUnit(text string) string {
	if ownRoot.MatchString(text) {
		return text
	}
	var out strings.Builder
	for line := range strings.Lines(text) {
		switch key, value, isSetting := strings.Cut(line, "="); {
		case isSetting && slices.Contains(userKeys, strings.TrimSpace(key)):
			line = key + "=" + word.ReplaceAllStringFunc(value, m.users.asOwner)
		case isSetting && slices.Contains(groupKeys, strings.TrimSpace(key)):
			line = key + "=" + word.ReplaceAllStringFunc(value, m.groups.asOwner)
		}
		out.WriteString(line)
	}
	return out.String()
}
