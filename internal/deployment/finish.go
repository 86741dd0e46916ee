package deployment

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/internal/fileindex"
	"github.com/osupgrade/osupgrade/internal/record"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// Skip lists what is never taken from an image. With /.dockerenv, systemd
// would take the machine for a container.
var Skip = []string{Dir, ".dockerenv"}

// Unindexed lists the paths that the index cannot hold. GRUB's checks cover the entry.
var Unindexed = []string{Index, Dir + "/entry", "lost+found"}

// Parts is what Finish needs beside the Info.
type Parts struct {
	Manifest, Config  []byte
	Kernel, Initramfs string // below the root, with no links
	// Parent is the parent's root, if it can be read.
	Parent string
}

// Finish adds our files to an extracted tree, and to its index. The tree stays
// incomplete until its boot entry is sealed.
func Finish(root string, info Info, parts Parts) error {
	t := &tree{root: root}
	if err := t.makeMountPoints(info); err != nil {
		return err
	}
	if err := t.addBinary(parts.Parent); err != nil {
		return err
	}
	err := errors.Join(
		os.WriteFile(t.path(Dir+"/manifest.json"), parts.Manifest, 0o644),
		os.WriteFile(t.path(Dir+"/config.json"), parts.Config, 0o644),
		record.Save(t.path(infoFile), info),
		bootloader.PrepareEntry(root, parts.Kernel, parts.Initramfs),
		os.Chmod(t.path(Dir), 0o755),
	)
	if err != nil {
		return err
	}
	ours, err := os.ReadDir(t.path(Dir))
	if err != nil {
		return err
	}
	for _, e := range ours {
		if name := Dir + "/" + e.Name(); !slices.Contains(Unindexed, name) {
			t.changed = append(t.changed, name)
		}
	}
	return fileindex.Amend(t.path(Index), root, t.changed...)
}

// tree notes what is changed after the extraction.
type tree struct {
	root    string
	changed []string
}

func (t *tree) path(name string) string { return filepath.Join(t.root, name) }

func (t *tree) makeMountPoints(info Info) error {
	for _, name := range []string{"/etc", "/proc", "/sys", "/dev", "/run"} {
		if err := t.mkdir(name, 0o755); err != nil {
			return err
		}
	}
	persistent, err := info.Persistent(t.root)
	if err != nil {
		return err
	}
	tmp, err := Resolve(t.root, "/tmp")
	if err != nil {
		return err
	}
	for _, p := range append(persistent, Persistent{At: tmp}) {
		mode := fs.FileMode(0o755)
		if p.Name == "/root" {
			mode = 0o700
		}
		if err := t.mkdir(p.At, mode); err != nil {
			return err
		}
	}
	return nil
}

// mkdir takes a path that should have no links in it, and follows none.
func (t *tree) mkdir(name string, mode fs.FileMode) error {
	if name == "/" {
		return nil
	}
	if err := t.mkdir(path.Dir(name), 0o755); err != nil {
		return err
	}
	info, err := os.Lstat(t.path(name))
	if err == nil && !info.IsDir() {
		return fault.Refused.Errorf("not-bootable", "%s in the image must be a directory, to be mounted on: make it one", name)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	t.changed = append(t.changed, name[1:])
	return errors.Join(os.Mkdir(t.path(name), mode), os.Chmod(t.path(name), mode))
}
