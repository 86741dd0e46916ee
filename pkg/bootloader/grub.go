// Package bootloader installs GRUB and tells it what to boot. Its exports may change in any release.
//
// The script never changes with the boot order. A change of order overwrites one sector in place, which a disk
// does atomically, and which GRUB sees without a journal replay.
package bootloader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
)

const (
	// GRUB rewrites this file's sectors in place and cannot grow it.
	envSize   = 1024
	envName   = "grubenv"
	spareName = "grubenv.spare"
	envFormat = "1"
)

// Order says what GRUB boots.
type Order struct {
	// Good lists the confirmed deployments, the default first.
	Good []int
	// Trial, unless zero, boots ahead of them while it has Tries left (9 at most).
	Trial, Tries int
}

// GRUB is the part of GRUB that lives on the boot partition.
type GRUB struct {
	dir    string
	hooked bool
}

// At takes the path where the boot partition is mounted.
func At(boot string) GRUB { return GRUB{dir: filepath.Join(boot, "grub")} }

// Hooked is like At for an adopted machine, whose own GRUB reads our script at the end of its menu.
func Hooked(dir string) GRUB { return GRUB{dir: filepath.Join(dir, "grub"), hooked: true} }

// Order reads the boot order as GRUB would: from grubenv, else from its spare.
// It fails when neither is readable.
func (g GRUB) Order() (Order, error) {
	order, err := g.read(envName)
	if err == nil {
		return order, nil
	}
	spare, spareErr := g.read(spareName)
	if spareErr != nil {
		return Order{}, errors.Join(err, spareErr)
	}
	return Order{Good: spare.Good}, nil
}

// OrderLost reports whether grubenv is unreadable, and with it any trial.
func (g GRUB) OrderLost() bool {
	_, err := g.read(envName)
	return err != nil
}

// Set changes the boot order by writing one sector, and then updates the spare. It skips writes that change
// nothing, and replaces damaged files.
func (g GRUB) Set(order Order) error {
	if len(order.Good) == 0 || order.Tries < 0 || order.Tries > 9 {
		return fmt.Errorf("refusing a boot order with %d good deployments and %d tries", len(order.Good), order.Tries)
	}
	if err := g.write(envName, order); err != nil {
		return err
	}
	return g.write(spareName, Order{Good: order.Good})
}

// Faults lists what is wrong with GRUB's files. Set and Restore repair it.
func (g GRUB) Faults() []error {
	var faults []error
	for _, name := range []string{envName, spareName} {
		_, err := g.read(name)
		if info, statErr := os.Stat(filepath.Join(g.dir, name)); err == nil && statErr == nil && info.Size() != envSize {
			err = fmt.Errorf("%s is damaged: it has %d bytes, not %d", name, info.Size(), envSize)
		}
		if err != nil {
			faults = append(faults, err)
		}
	}
	if err := g.checkScript(); err != nil {
		faults = append(faults, err)
	}
	return faults
}

func (g GRUB) read(name string) (Order, error) {
	data, err := os.ReadFile(filepath.Join(g.dir, name))
	if err != nil {
		return Order{}, fmt.Errorf("%s is unreadable: %w", name, errors.Unwrap(err))
	}
	order, err := parseOrder(data)
	if err != nil {
		return Order{}, fmt.Errorf("%s is damaged: %w", name, err)
	}
	return order, nil
}

func parseOrder(data []byte) (Order, error) {
	b, err := parseBlock(data)
	if err != nil {
		return Order{}, err
	}
	var order Order
	for field := range strings.FieldsSeq(b.get("good")) {
		id, err := strconv.Atoi(field)
		if err != nil || id <= 0 {
			return Order{}, fmt.Errorf("%q is no deployment", field)
		}
		order.Good = append(order.Good, id)
	}
	if len(order.Good) == 0 {
		return Order{}, errors.New("it lists no good deployment")
	}
	if trial, err := strconv.Atoi(b.get("trial")); err == nil && trial > 0 {
		tries, _ := strconv.Atoi(b.get("tries"))
		order.Trial, order.Tries = trial, min(max(tries, 0), 9)
	}
	return order, nil
}

func (g GRUB) write(name string, order Order) error {
	path := filepath.Join(g.dir, name)
	old, err := os.ReadFile(path)
	if fault.IsIO(err) {
		return fmt.Errorf("read %s: %w", name, err)
	}
	// A damaged file is replaced. In an intact one, variables that we do not know are kept.
	b, _ := parseBlock(old)
	if b.get("format") == "" {
		b = b.with("format", envFormat)
	}
	trial := ""
	if order.Trial != 0 {
		trial = strconv.Itoa(order.Trial)
	}
	b = b.with("good", strings.Trim(fmt.Sprint(order.Good), "[]")).with("trial", trial).with("tries", strconv.Itoa(order.Tries))
	data, err := b.encode(sectorSize, envSize)
	switch {
	case err != nil, slices.Equal(old, data):
	case len(old) == envSize:
		err = overwrite(path, data)
	default:
		err = replace(path, data)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}
