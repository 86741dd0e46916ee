package boot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/boot/units"
	"github.com/osupgrade/osupgrade/internal/live"
	"github.com/osupgrade/osupgrade/internal/persist/merge"
)

const unitDir = "/run/systemd/system"

// installUnits puts our units under /run, and enables them for this boot.
func installUnits(onTrial bool) error {
	if err := os.MkdirAll(unitDir, 0o755); err != nil {
		return err
	}
	names, err := fs.Glob(units.Files, "*")
	for _, name := range names {
		err = errors.Join(err, installUnit(name))
	}
	// An fstab from the image's build would make the root writable.
	err = errors.Join(err, os.Symlink("/dev/null", unitDir+"/systemd-remount-fs.service"))
	// A soft reboot would pass this program by, and with it the boot order and the mounts.
	err = errors.Join(err, writeUnit("systemd-soft-reboot.service.d/osupgrade.conf", "[Unit]\nSuccessAction=reboot-force\n"))
	if onTrial {
		err = errors.Join(err, live.BeginTrial())
	}
	return err
}

func installUnit(name string) error {
	content, err := units.Files.ReadFile(name)
	if err != nil {
		return err
	}
	// The image's own copy goes with the image's own osupgrade.
	paths := []string{"/usr/lib/systemd/system/" + name, "/lib/systemd/system/" + name}
	path := filepath.Join(unitDir, name)
	if i := slices.IndexFunc(paths, exists); i >= 0 {
		path = paths[i]
	} else if err := os.WriteFile(path, content, 0o644); err != nil {
		return err
	}
	for line := range strings.Lines(string(content)) {
		if target, ok := strings.CutPrefix(strings.TrimSpace(line), "WantedBy="); ok {
			err = errors.Join(err, symlink(path, filepath.Join(unitDir, target+".wants", name)))
		}
	}
	return err
}

const regenerateUnit = `[Unit]
Description=Make the files that have inputs from both the image and this node
DefaultDependencies=no
After=systemd-journald.socket
Before=systemd-udev-trigger.service ldconfig.service systemd-hwdb-update.service sysinit.target

[Service]
Type=oneshot
TimeoutStartSec=3min
Environment=TMPDIR=/run
%sExecStart=sync --file-system /etc
ExecStart=rm %s
`

// installRegenerate has the image's own programs make the generated files, but for what
// this boot has done already. If one fails, the next boot tries again.
func installRegenerate(etc merge.Etc, done string) error {
	commands, err := etc.Due()
	if len(commands) == 0 {
		return err
	}
	var lines strings.Builder
	for _, command := range commands {
		if full := withDirectory(command); full != "" && command != done {
			lines.WriteString("ExecStart=" + full + "\n")
		}
	}
	const name = "osupgrade-regenerate.service"
	if err := writeUnit(name, fmt.Sprintf(regenerateUnit, lines.String(), etc.DueFile())); err != nil {
		return err
	}
	return symlink("../"+name, filepath.Join(unitDir, "sysinit.target.wants", name))
}

// withDirectory gives "" if the image lacks the command's program.
func withDirectory(command string) string {
	program, _, _ := strings.Cut(command, " ")
	for _, dir := range []string{"/usr/sbin/", "/usr/bin/", "/sbin/", "/bin/"} {
		if exists(dir + program) {
			return dir + command
		}
	}
	return ""
}

func writeUnit(name, content string) error {
	path := filepath.Join(unitDir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o644)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
