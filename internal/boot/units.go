package boot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/live"
	"github.com/osupgrade/osupgrade/internal/boot/units"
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

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
