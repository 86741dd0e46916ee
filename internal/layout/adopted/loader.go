package adopted

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/layout/grub"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// loader is the GRUB that the machine had already. A hook in its menu leads to our script and boot order.
type loader struct {
	l *Layout
	// order has the boot order and the script.
	order layout.Loader
	// hook is the block that belongs in custom.cfg. It is empty once the adoption is undone.
	hook string
}

func (l *Layout) loader() loader {
	hook := l.hook()
	if l.Undone {
		hook = ""
	}
	return loader{l, grub.Loader(bootloader.Hooked(l.Counter())), hook}
}

func (g loader) Read() (state.Order, bool, []error) {
	order, lost, faults := g.order.Read()
	if now, wanted, err := g.l.menu().withHook(g.hook); err != nil {
		faults = append(faults, fmt.Errorf("custom.cfg is unreadable: %w", errors.Unwrap(err)))
	} else if !bytes.Equal(now, wanted) {
		faults = append(faults, errors.New("osupgrade's block in custom.cfg is missing or was edited, so GRUB may pass the deployments by"))
	}
	return order, lost, faults
}

func (g loader) Set(order state.Order) error { return g.order.Set(order) }

// Restore writes the script before the hook that leads to it.
func (g loader) Restore() error {
	if err := g.order.Restore(); err != nil {
		return err
	}
	// A script is otherwise updated only after a confirmation, which is too late for the trial of a second adoption.
	if order, _, _ := g.order.Read(); len(order.Good) > 0 && order.Good[0] == state.OldID {
		if _, err := bootloader.Hooked(g.l.Counter()).UpdateScript(); err != nil {
			return err
		}
	}
	return g.l.menu().hook(g.hook)
}

// Seal marks the tree as well as the copy, so that a repair can make the copy again.
func (g loader) Seal(root string, entry bootloader.Entry) error {
	if err := bootloader.SealEntry(root, entry); err != nil {
		return err
	}
	return g.l.publishTree(root, entry)
}

func (loader) Entry(root string) (bootloader.Entry, error) { return bootloader.ReadEntry(root) }

func (g loader) Check(root string) (state.Condition, error) {
	if _, err := os.Stat(filepath.Join(root, deployment.Binary)); err != nil {
		return grub.ConditionOf(fmt.Errorf("its copy of osupgrade is unreadable: %w", errors.Unwrap(err)))
	}
	return grub.ConditionOf(bootloader.CheckEntry(g.l.entryOf(root)))
}
