package login

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
)

// pamDirs are searched in this order for a service's rules.
var pamDirs = []string{"/etc/pam.d", "/usr/lib/pam.d", "/usr/etc/pam.d"}

var moduleDirs = []string{"/lib*/security", "/lib/*-linux-*/security", "/usr/lib*/security", "/usr/lib/*-linux-*/security"}

// PAMFiles lists the rules in /etc/pam.d. It leaves out the copies that editors and packages make, such as sshd.bak.
func (f Files) PAMFiles() []string {
	return slices.DeleteFunc(f.glob(pamDirs[0]+"/*"), func(name string) bool { return strings.ContainsAny(path.Base(name), ".~") })
}

// A rule reads "auth required pam_unix.so nullok", or "auth [success=1 default=ignore] pam_unix.so".
var pamRule = regexp.MustCompile(`^\s*(?:(@include)|-?\w+\s+(\[[^\]]*\]|\w+))\s+([^\s#]+)`)

// MissingForPAM lists the modules and included files without which a PAM file's rules fail, and that this system lacks.
func (f Files) MissingForPAM(name string) (missing []Need) {
	text, _ := f.readText(name) // an unreadable file is left to the trial
	for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", " ")) {
		rule := pamRule.FindStringSubmatch(line)
		if rule == nil {
			continue
		}
		switch control, target := strings.ToLower(rule[1]+rule[2]), rule[3]; {
		case control == "@include", control == "include", control == "substack":
			if !f.hasIn(pamDirs, target) {
				missing = append(missing, Need{"the file", target})
			}
		case failsWithoutModule(control) && !f.hasIn(moduleDirs, target):
			missing = append(missing, Need{"the module", target})
		}
	}
	return slices.Compact(missing)
}

func (f Files) hasIn(dirs []string, name string) bool {
	if path.IsAbs(name) {
		return f.Has(name)
	}
	return slices.ContainsFunc(dirs, func(dir string) bool { return slices.ContainsFunc(f.glob(dir+"/"+name), f.Has) })
}

// failsWithoutModule says what a rule's control does with the result of a module that cannot be loaded.
func failsWithoutModule(control string) bool {
	if !strings.HasPrefix(control, "[") {
		return control == "required" || control == "requisite"
	}
	actions := map[string]string{}
	for pair := range strings.FieldsSeq(strings.Trim(control, "[]")) {
		result, action, _ := strings.Cut(pair, "=")
		actions[result] = action
	}
	action := cmp.Or(actions["module_unknown"], actions["default"], "bad")
	return action == "bad" || action == "die"
}
