package family

import "strings"

// Setting names one thing in /etc that a step of a stage can replace. For a file, it is the file's path.
// A node stores these names, so their form must not change.
type Setting string

const (
	// HostName is the file with the node's name.
	HostName Setting = "/etc/hostname"
	// Network stands for the network's settings as a whole, which a step can override without replacing a file.
	Network Setting = "network"
)

// Password is the password of a user.
func Password(user string) Setting { return Setting("/etc/shadow:" + user) }

// GroupID is the number of a group.
func GroupID(group string) Setting { return Setting("/etc/group:" + group) }

// File returns the path of the file that holds the setting. Network has none.
func (s Setting) File() string {
	if s == Network {
		return ""
	}
	if file, _, _ := strings.Cut(string(s), ":"); file == "/etc/shadow" || file == "/etc/group" {
		return file
	}
	return string(s)
}

// ValueIn picks the setting out of the content of its File.
func (s Setting) ValueIn(content string) (value string, found bool) {
	account, isAccount := strings.CutPrefix(string(s), s.File()+":")
	if !isAccount {
		return content, true
	}
	column := 1
	if s == GroupID(account) {
		column = 2
	}
	for line := range strings.Lines(content) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); fields[0] == account && len(fields) > column {
			return fields[column], true
		}
	}
	return "", false
}
