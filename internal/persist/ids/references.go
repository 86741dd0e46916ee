package ids

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/unpack/beneath"
)

// referringFiles lists the settings in which systemd takes an account's number as well as
// its name. The patterns start at each of settingsDirs.
var referringFiles = []struct {
	patterns []string
	rewrite  func(Map, string) string
}{
	{[]string{"tmpfiles.d/*.conf"}, Map.rewriteTmpfiles},
	{[]string{"systemd/system/*.service", "systemd/system/*.socket", "systemd/system/*.d/*.conf"}, Map.rewriteUnit},
}

var settingsDirs = []string{"etc", "usr/local/lib", "usr/lib", "lib"}

// rewriteReferences gives each of the referring files that changes, with its new text.
// It passes over links.
func (m Map) rewriteReferences(top beneath.Dir, root string) (changed []accountFile, err error) {
	for _, kind := range referringFiles {
		for _, name := range findSettings(os.DirFS(root), kind.patterns) {
			old, err := readFile(top, name)
			if fault.IsIO(err) {
				return nil, beneath.Failure("read", "/"+name, err)
			}
			if text := kind.rewrite(m, old); err == nil && text != old {
				changed = append(changed, accountFile{name, text})
			}
		}
	}
	return changed, nil
}

func findSettings(tree fs.FS, patterns []string) (names []string) {
	for _, dir := range settingsDirs {
		for _, pattern := range patterns {
			found, _ := fs.Glob(tree, path.Join(dir, pattern)) // it fails only on a malformed pattern
			names = append(names, found...)
		}
	}
	return names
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

// inText renumbers each number of a text.
func (m mapping) inText(text string) string { return digits.ReplaceAllStringFunc(text, m.numbered) }

// asOwner renumbers a user or a group, unless that is given by name.
func (m mapping) asOwner(owner string) string {
	return numericOwner.ReplaceAllStringFunc(owner, m.inText)
}

// rewriteTmpfiles takes lines of type, path, mode, user, group, age and argument.
func (m Map) rewriteTmpfiles(text string) string {
	const userField, groupField, argumentField = 3, 4, 6
	var out strings.Builder
	for line := range strings.Lines(text) {
		kind, n := strings.TrimSpace(line), -1
		out.WriteString(tmpfilesField.ReplaceAllStringFunc(line, func(field string) string {
			switch n++; {
			case kind[0] == '#':
			case n == userField:
				return m.users.asOwner(field)
			case n == groupField:
				return m.groups.asOwner(field)
			case n >= argumentField && (kind[0] == 'a' || kind[0] == 'A'):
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
	// ownRoot finds a service that runs in another tree, whose files keep their numbers.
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
