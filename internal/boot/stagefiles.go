package boot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/family"
	"github.com/osupgrade/osupgrade/internal/live"
)

// trimmedStages has the copies that trimStages mounts.
const trimmedStages = live.Dir + "/stages"

// trimStages mounts a trimmed copy over each of the image's cloud-config files that would undo the node's own settings.
// The mounts stay, so they also apply to the stages that the image's units run later.
func (b *boot) trimStages(f family.Family, isOwn func(family.Setting) bool) (failures error) {
	dir, err := deployment.Resolve(string(b.root), family.ImageStages)
	if err != nil {
		return err
	}
	err = fs.WalkDir(os.DirFS(b.root.path(dir)), ".", func(name string, entry fs.DirEntry, err error) error {
		if kind := filepath.Ext(name); err == nil && !entry.IsDir() && (kind == ".yaml" || kind == ".yml") {
			err = b.trimStageFile(f, filepath.Join(dir, name), isOwn)
		}
		failures = errors.Join(failures, wrap(name, err))
		return nil
	})
	return errors.Join(failures, err)
}

func (b *boot) trimStageFile(f family.Family, name string, isOwn func(family.Setting) bool) error {
	name, err := deployment.Resolve(string(b.root), name)
	if err != nil {
		return err
	}
	text, err := os.ReadFile(b.root.path(name))
	if err != nil {
		return err
	}
	trimmed, err := f.TrimStages(text, isOwn)
	if trimmed == nil {
		return err
	}
	// Only root may read the copy, since a stage can have a secret in it.
	trimmedFile := b.root.path(filepath.Join(trimmedStages, name))
	if err := os.MkdirAll(filepath.Dir(trimmedFile), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(trimmedFile, trimmed, 0o600); err != nil {
		return err
	}
	return bind(b.mounter, trimmedFile, b.root.path(name))
}

// repairHostName removes a link from /etc/hostname into /run, which Elemental's stages made under an older osupgrade.
// If the node started with a name, it gets that back.
func (s *settings) repairHostName() error {
	file := s.node + family.HostName.File()
	if target, _ := os.Readlink(file); !strings.HasPrefix(target, "/run/elemental/") {
		return nil
	}
	name, err := os.ReadFile(s.given + family.HostName.File())
	if errors.Is(err, fs.ErrNotExist) {
		return os.Remove(file)
	} else if err != nil {
		return err
	}
	return record.WriteFile(file, name, 0o644)
}
