// Package testgrub stands in for GRUB where no guest boots. tests/grub tests the real one.
package testgrub

import (
	"errors"
	"slices"

	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// Choice is what GRUB starts.
type Choice struct {
	ID    int
	Tree  string
	Trial bool
	// Args is the kernel's command line.
	Args []string
}

// Choose does what grub.cfg does at one power-on, given the directories that may hold a
// deployment. It writes to bootDir only to count a trial's try.
func Choose(bootDir string, trees []string) (Choice, error) {
	grub := bootloader.At(bootDir)
	order, err := grub.Order()
	if err != nil {
		return Choice{}, err
	}
	if order.Trial != 0 && order.Tries > 0 {
		order.Tries--
		if err := grub.Set(order); err != nil {
			return Choice{}, err
		}
		if tree, entry, found := find(order.Trial, trees); found {
			return Choice{ID: entry.ID, Tree: tree, Trial: true, Args: slices.Concat(entry.Args, entry.TrialArgs)}, nil
		}
	}
	for _, id := range order.Good {
		if choice, err := Pick(id, trees); err == nil {
			return choice, nil
		}
	}
	return Choice{}, errNothingToBoot
}

var errNothingToBoot = errors.New("GRUB finds nothing to boot")

// Pick is a person's choice in GRUB's menu.
func Pick(id int, trees []string) (Choice, error) {
	tree, entry, found := find(id, trees)
	if !found {
		return Choice{}, errNothingToBoot
	}
	return Choice{ID: id, Tree: tree, Args: entry.Args}, nil
}

// find passes over a deployment that GRUB would not load.
func find(id int, trees []string) (tree string, entry bootloader.Entry, found bool) {
	for _, tree := range trees {
		if entry, err := bootloader.ReadEntry(tree); err == nil && entry.ID == id && bootloader.CheckEntry(tree) == nil {
			return tree, entry, true
		}
	}
	return "", bootloader.Entry{}, false
}
