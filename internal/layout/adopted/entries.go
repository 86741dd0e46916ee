package adopted

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout/grub"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// bootReserve is what stays free on /boot beside a new entry, for the records and the rescue copy.
const bootReserve = 8 << 20

// oldEntryName is the directory of the old system's entry, which has no kernel and no arguments.
var oldEntryName = strconv.Itoa(state.OldID)

func (l *Layout) oldEntry() string { return filepath.Join(l.entries(), oldEntryName) }

func (l *Layout) checkOldEntry() (state.Condition, error) {
	_, err := bootloader.ReadEntry(l.oldEntry())
	return grub.ConditionOf(err)
}

// entryOf is the directory with a copy of what GRUB loads for the tree at root. GRUB may be unable to read the tree itself.
func (l *Layout) entryOf(root string) string { return filepath.Join(l.entries(), filepath.Base(root)) }

func needsWriting(c state.Condition, _ error) bool { return c != state.Whole && c != state.Unreadable }

func rewrote(id int) string { return fmt.Sprintf("wrote the boot entry of deployment %d anew", id) }

// mendOldEntry writes the old system's entry if that is missing or damaged.
func (l *Layout) mendOldEntry() (actions []string, err error) {
	if l.Finished || !needsWriting(l.checkOldEntry()) {
		return nil, nil
	}
	noKernel := func(string) error { return nil }
	if err := publish(l.oldEntry(), bootloader.Entry{ID: state.OldID, Version: l.OldName}, noKernel); err != nil {
		return nil, err
	}
	return []string{rewrote(state.OldID)}, nil
}

// MendEntries writes each damaged entry again, if its tree is whole, and says what it did.
func (l *Layout) MendEntries() (actions []string, err error) {
	places, err := store{l}.Places()
	if err != nil {
		return nil, err
	}
	if actions, err = l.mendOldEntry(); err != nil {
		return nil, err
	}
	for _, place := range places {
		root := store{l}.path(place)
		entry, err := bootloader.ReadEntry(root)
		if err != nil || !needsWriting(l.loader().Check(root)) || bootloader.CheckEntry(root) != nil {
			continue
		}
		if err := l.publishTree(root, entry); err != nil {
			return actions, err
		}
		actions = append(actions, rewrote(entry.ID))
	}
	return actions, nil
}

func (l *Layout) publishTree(root string, entry bootloader.Entry) error {
	return publish(l.entryOf(root), entry, func(dir string) error { return copyKernel(dir, filepath.Join(root, deployment.Dir)) })
}

// publish writes what GRUB loads below top. The entry stays blank until all else is where GRUB finds it.
func publish(top string, entry bootloader.Entry, addKernel func(dir string) error) error {
	dir := filepath.Join(top, deployment.Dir)
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := addKernel(dir); err != nil {
		return err
	}
	// GRUB's script wants an init beside the kernel. The real one stays in the tree.
	for name, content := range map[string]string{"entry": strings.Repeat("#", 4096), "osupgrade": "The init is in the deployment.\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			return err
		}
	}
	if err := record.Checkpoint(dir); err != nil {
		return err
	}
	return bootloader.SealEntry(top, entry)
}

func copyKernel(to, from string) error {
	names, need := []string{"vmlinuz", "initrd", "checksums"}, int64(bootReserve)
	for _, name := range names {
		info, err := os.Stat(filepath.Join(from, name))
		if err != nil {
			return err
		}
		need += info.Size()
	}
	free, _, err := footprint.Free(to)
	if err == nil && free.Bytes < need {
		return fault.Failed.Errorf(reason.NoSpace, "the image's kernel and initramfs need %s in /boot, which has %s free (%w): remove old kernels there",
			text.Bytes(need), text.Bytes(free.Bytes), syscall.ENOSPC)
	}
	for i := 0; i < len(names) && err == nil; i++ {
		err = copyFile(filepath.Join(to, names[i]), filepath.Join(from, names[i]))
	}
	return err
}

func copyFile(to, from string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// The wrapper keeps the kernel from sharing extents, so that damage to one copy spares the other.
	_, err = io.Copy(out, struct{ io.Reader }{in})
	return errors.Join(err, out.Close())
}
