package bootorder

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
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/store"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// BootReserve is what stays free on /boot beside a new entry, for the records and the rescue copy.
const BootReserve = 8 << 20

// entryOf is where GRUB finds the tree at root.
func (h Hooked) entryOf(root string) string {
	if root == h.OldRoot {
		return filepath.Join(h.Entries, strconv.Itoa(store.OldID))
	}
	return filepath.Join(h.Entries, filepath.Base(root))
}

// Seal implements Order. The tree is sealed too, so that a repair can make the copy again.
func (h Hooked) Seal(root string, entry bootloader.Entry) error {
	if err := bootloader.SealEntry(root, entry); err != nil {
		return err
	}
	return h.publish(root, entry)
}

// Entry implements Order. That of the old system has no arguments.
func (h Hooked) Entry(root string) (bootloader.Entry, error) {
	if root == h.OldRoot {
		return bootloader.Entry{ID: store.OldID, Version: h.OldName}, nil
	}
	return bootloader.ReadEntry(root)
}

// Check implements Order.
func (h Hooked) Check(root string) (state.Condition, error) {
	if root == h.OldRoot {
		_, err := bootloader.ReadEntry(h.entryOf(root))
		return conditionOf(err)
	}
	if _, err := os.Stat(filepath.Join(root, deployment.Binary)); err != nil {
		return conditionOf(fmt.Errorf("its copy of osupgrade is unreadable: %w", errors.Unwrap(err)))
	}
	return h.grub.Check(h.entryOf(root))
}

// MendEntries makes each copy anew that is damaged, if its tree is whole, and says what it did.
func (h Hooked) MendEntries(roots ...string) (actions []string, err error) {
	for _, root := range roots {
		condition, _ := h.Check(root)
		entry, entryErr := h.Entry(root)
		if condition == state.Whole || condition == state.Unreadable || entryErr != nil || root != h.OldRoot && bootloader.CheckEntry(root) != nil {
			continue
		}
		if err := h.publish(root, entry); err != nil {
			return actions, err
		}
		actions = append(actions, fmt.Sprintf("wrote the boot entry of deployment %d anew", entry.ID))
	}
	return actions, nil
}

// publish copies what GRUB loads. The entry stays blank until all else is where GRUB finds it.
func (h Hooked) publish(root string, entry bootloader.Entry) error {
	dir := filepath.Join(h.entryOf(root), deployment.Dir)
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if root != h.OldRoot {
		if err := copyKernel(dir, filepath.Join(root, deployment.Dir)); err != nil {
			return err
		}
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
	return bootloader.SealEntry(h.entryOf(root), entry)
}

func copyKernel(to, from string) error {
	names, need := []string{"vmlinuz", "initrd", "checksums"}, int64(BootReserve)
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
