package deployment

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/btrfs"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

// Skip lists what is never taken from an image. With /.dockerenv, systemd
// would take the machine for a container. With .autorelabel it would relabel a
// root that cannot be written, and reboot, for ever.
var Skip = []string{Dir, ".dockerenv", ".autorelabel", "etc/selinux/.autorelabel"}

// Unindexed lists the paths that the index cannot hold. GRUB's checks cover the entry.
var Unindexed = []string{Index, Dir + "/entry", labelsDue, "lost+found"}

// Parts is what Finish needs beside the Info.
type Parts struct {
	Manifest, Config  []byte
	Kernel, Initramfs string // below the root, with no links
	// Binary is the osupgrade to add, unless the image has its own.
	Binary string
	// Parent, if set, is the root of a deployment that has just passed CheckInit, and can share extents with this one.
	Parent string
	// Pool is the id of the pool that holds the tree, if one does.
	Pool *btrfs.ID
	// HealthTimeout is the node's health.timeout.
	HealthTimeout time.Duration
}

// Finish adds our files to an extracted tree, and to its index. The tree stays
// incomplete until its boot entry is sealed.
func Finish(root string, info Info, parts Parts) error {
	t := &tree{root: root, sums: map[string]fileindex.Sum{}}
	if err := t.makeDirs(info); err != nil {
		return err
	}
	if err := t.addBinary(info, parts.Binary, parts.Parent); err != nil {
		return err
	}
	if err := t.writeMetadata(info, parts); err != nil {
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
	return fileindex.AmendHashed(t.path(Index), root, t.sums, t.changed...)
}

// tree notes what is changed after the extraction.
type tree struct {
	root    string
	changed []string
	// sums has those that are known already, by path.
	sums map[string]fileindex.Sum
}

func (t *tree) path(name string) string { return filepath.Join(t.root, name) }

func (t *tree) makeDirs(info Info) error {
	missing, err := info.missingDirs(os.DirFS(t.root))
	if err != nil {
		return err
	}
	for _, d := range missing {
		if err := os.Mkdir(t.path(d.path), d.mode); err != nil {
			return err
		}
		if err := os.Chmod(t.path(d.path), d.mode); err != nil {
			return err
		}
		t.changed = append(t.changed, d.path[1:])
	}
	return nil
}

// writeMetadata writes what tells osupgrade and GRUB about the tree.
func (t *tree) writeMetadata(info Info, parts Parts) error {
	if err := os.WriteFile(t.path(manifestFile), parts.Manifest, 0o644); err != nil {
		return err
	}
	if err := os.WriteFile(t.path(configFile), parts.Config, 0o644); err != nil {
		return err
	}
	if err := record.Save(t.path(infoFile), info); err != nil {
		return err
	}
	if err := t.prepareEntry(info, parts); err != nil {
		return err
	}
	return os.Chmod(t.path(Dir), 0o755)
}
