package lockup

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
)

// AtBoot gives the settings of a kernel with this build configuration and these arguments.
func AtBoot(config string, args []string) Settings {
	s := Settings{Soft: "0", Hard: "0", rebootDelay: "0"}
	options := map[string]string{"CONFIG_BOOTPARAM_SOFTLOCKUP_PANIC": Soft, "CONFIG_BOOTPARAM_HARDLOCKUP_PANIC": Hard, "CONFIG_PANIC_TIMEOUT": rebootDelay}
	for line := range strings.Lines(config) {
		option, value, _ := strings.Cut(line, "=")
		s.set(options[option], strings.Replace(value, "y", "1", 1))
	}
	for _, arg := range args {
		word, _ := cmdline.Unquote(arg)
		name, value, _ := strings.Cut(word, "=")
		if name = strings.NewReplacer("-", "_", "/", ".").Replace(name); name != "nmi_watchdog" {
			s.set(strings.TrimPrefix(name, "sysctl.kernel."), value)
			continue
		}
		for choice := range strings.SplitSeq(value, ",") {
			s.set(Hard, map[string]string{"panic": "1", "nopanic": "0"}[choice])
		}
	}
	return s
}

// set ignores other names, and values that are not numbers.
func (s Settings) set(name, value string) {
	if number, err := strconv.ParseInt(strings.TrimSpace(value), 0, 32); err == nil && s[name] != "" {
		s[name] = strconv.FormatInt(number, 10)
	}
}

// withSysctlFiles applies sysctl.d as systemd does. The files count in the order of their
// names, and one hides those of its name in later directories.
func (s Settings) withSysctlFiles(system System) Settings {
	files := map[string]string{}
	for _, dir := range slices.Backward([]string{"etc", "run", "usr/local/lib", "usr/lib", "lib"}) {
		found, _ := filepath.Glob(system.path(dir + "/sysctl.d/*.conf")) // the pattern is valid
		for _, file := range found {
			files[filepath.Base(file)] = file
		}
	}
	byPattern, byName := maps.Clone(s), Settings{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		// systemd also skips a file that it cannot read.
		text, _ := os.ReadFile(files[name])
		for line := range strings.Lines(string(text)) {
			key, value, _ := strings.Cut(line, "=")
			key = strings.ReplaceAll(strings.TrimLeft(strings.TrimSpace(key), "-/"), ".", "/")
			for setting := range s {
				if key == "kernel/"+setting {
					byName[setting] = value
				} else if matches, _ := path.Match(key, "kernel/"+setting); matches {
					byPattern.set(setting, value)
				}
			}
		}
	}
	for setting, value := range byName {
		byPattern.set(setting, value)
	}
	return byPattern
}
