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
	"github.com/osupgrade/osupgrade/internal/persist"
)

const unitDir = "/run/systemd/system"

// installUnits puts our units under /run, and enables them for this boot.
func (r root) installUnits(onTrial bool) error {
	if err := os.MkdirAll(r.path(unitDir), 0o755); err != nil {
		return err
	}
	names, err := fs.Glob(units.Files, "*")
	for _, name := range names {
		err = errors.Join(err, r.installUnit(name))
	}
	// An fstab from the image's build would make the root writable.
	err = errors.Join(err, os.Symlink("/dev/null", r.path(unitDir+"/systemd-remount-fs.service")))
	// A soft reboot would skip GRUB and this program, so make it a real one.
	err = errors.Join(err, r.writeUnit("systemd-soft-reboot.service.d/osupgrade.conf", "[Unit]\nSuccessAction=reboot-force\n"))
	if onTrial {
		err = errors.Join(err, live.BeginTrial(string(r)))
	}
	return err
}

func (r root) installUnit(name string) error {
	content, err := units.Files.ReadFile(name)
	if err != nil {
		return err
	}
	// An image that ships osupgrade has the unit that suits that version.
	paths := []string{"/usr/lib/systemd/system/" + name, "/lib/systemd/system/" + name}
	path := filepath.Join(unitDir, name)
	if i := slices.IndexFunc(paths, func(path string) bool { return exists(r.path(path)) }); i >= 0 {
		path = paths[i]
	} else if err := r.writeUnit(name, string(content)); err != nil {
		return err
	}
	for line := range strings.Lines(string(content)) {
		if target, ok := strings.CutPrefix(strings.TrimSpace(line), "WantedBy="); ok {
			err = errors.Join(err, r.enableUnit(path, target))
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

// installRegenerate writes a unit that rebuilds generated files, such as ld.so.cache, with the image's
// own programs. It leaves out the commands that are done. If one fails, the next boot tries again.
func (b *boot) installRegenerate(done []string) error {
	etc := persist.EtcOf(b.data, b.id)
	commands, err := etc.Due()
	if len(commands) == 0 {
		return err
	}
	var lines strings.Builder
	for _, command := range commands {
		if full := b.root.withDirectory(command); full != "" && !slices.Contains(done, command) {
			lines.WriteString("ExecStart=" + full + "\n")
		}
	}
	dueFile := filepath.Join("/", strings.TrimPrefix(etc.DueFile(), string(b.root)))
	return b.root.addUnit("osupgrade-regenerate.service", fmt.Sprintf(regenerateUnit, lines.String(), dueFile), "sysinit.target")
}

// withDirectory puts the program's directory before a command. It gives "" if the image lacks the command's program.
func (r root) withDirectory(command string) string {
	program, _, _ := strings.Cut(command, " ")
	for _, dir := range []string{"/usr/sbin/", "/usr/bin/", "/sbin/", "/bin/"} {
		if exists(r.path(dir + program)) {
			return dir + command
		}
	}
	return ""
}

// addUnit writes a unit, and has the target want it.
func (r root) addUnit(name, content, target string) error {
	if err := r.writeUnit(name, content); err != nil {
		return err
	}
	return r.enableUnit("../"+name, target)
}

func (r root) writeUnit(name, content string) error {
	return writeFile(r.path(filepath.Join(unitDir, name)), content)
}

func (r root) enableUnit(file, target string) error {
	return symlink(file, r.path(filepath.Join(unitDir, target+".wants", filepath.Base(file))))
}

// writeFile makes the file's directory too.
func writeFile(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o644)
}
