package bootloader

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/secureboot"
	"github.com/osupgrade/osupgrade/pkg/bootloader/internal/fat"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// espCheck is the result of following the ESP as the firmware would, and comparing it with its copy.
type espCheck struct {
	efi firmware
	// volume is nil if the filesystem is damaged.
	volume *fat.Volume
	// found has our files as they are on the ESP, and saved as they are in the copy.
	found, saved espFiles
	// damaged says what is wrong with each damaged file.
	damaged map[string]error
	// outdated is set if the ESP has an intact program that differs from the copy. An older release replaces shim and
	// GRUB without updating the copy.
	outdated bool
	// readErr is a failure of the disk, which says nothing of the files.
	readErr error
}

func checkESP(disk *partition.Disk, saved espFiles) (*espCheck, error) {
	c := &espCheck{efi: firmwares[disk.Arch()], found: espFiles{}, saved: saved, damaged: map[string]error{}}
	volume, err := openESP(disk)
	if errors.Is(err, fat.ErrDamaged) {
		return c, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the ESP: %w", err)
	}
	c.volume = volume
	differs := func(name string) bool { return !bytes.Equal(c.read(name), saved[name]) }
	// Checking signatures is slow, and the copy was made of files that passed.
	if len(saved) == 0 || slices.ContainsFunc(slices.Collect(maps.Keys(saved)), differs) {
		c.found = espFiles{}
		c.followChain(espScript(disk))
	}
	return c, c.readErr
}

// read gives nil for a file that is missing.
func (c *espCheck) read(name string) []byte {
	data, err := c.volume.ReadFile(efiDir + "/" + name)
	if fault.IsIO(err) {
		c.readErr = fmt.Errorf("read the ESP: %w", err)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		c.found[name] = data
	}
	return data
}

// followChain goes from the firmware's first program to GRUB's script.
func (c *espCheck) followChain(ourScript []byte) {
	grub := c.program(c.efi.bootFile())
	if shim := grub; shim != nil && shim.IsShim() || shim == nil && c.read(c.efi.file("grub")) != nil {
		grub = c.program(c.efi.file("grub"))
		for _, name := range []string{suseGRUB, suseMokManager, c.efi.file("mm")} {
			if needed := name == suseGRUB && shim != nil && shimStarts(shim, name); needed || c.expects(name) {
				c.program(name)
			}
		}
	}
	c.script(bootDir, ourScript)
	if grub == nil {
		return
	}
	dir := readGRUB(grub).dir
	c.script(dir, ourScript)
	if name := hashsumFile(dir, c.efi); c.expects(name) {
		if module := c.read(name); moduleName(module) == "" || c.matchesCopy(name) && !bytes.Equal(module, c.saved[name]) {
			c.damaged[name] = errors.New("it is missing, or not a complete module")
		}
	}
}

func (c *espCheck) matchesCopy(name string) bool { return c.saved[name] != nil && !c.outdated }

// expects reports whether this loader needs an optional file.
func (c *espCheck) expects(name string) bool { return c.read(name) != nil || c.matchesCopy(name) }

// program gives nil for one that is damaged.
func (c *espCheck) program(name string) *secureboot.Program {
	p, err := c.parseProgram(c.read(name), c.saved[name])
	if err != nil {
		c.damaged[name] = err
		return nil
	}
	isMokManager := name == suseMokManager || name == c.efi.file("mm")
	c.outdated = c.outdated || !isMokManager && !bytes.Equal(p.Data, c.saved[name])
	return p
}

func (c *espCheck) parseProgram(data, saved []byte) (*secureboot.Program, error) {
	if data == nil {
		return nil, errors.New("it is missing")
	}
	p, err := secureboot.Parse(data)
	if err != nil {
		return nil, errors.New("it is not a complete EFI program")
	}
	switch {
	case p.Arch != c.efi.arch:
		return nil, errors.New("it is not a program for " + c.efi.arch)
	case p.Damage() != nil:
		return nil, p.Damage()
	case !p.Signed() && p.Section("mods") != nil && !readGRUB(p).complete:
		return nil, errors.New("its modules are damaged")
	case len(data) == len(saved) && !bytes.Equal(data, saved):
		// A file that differs from the copy but has the same size is damaged, unless a valid signature shows that it is
		// another build.
		if before, err := secureboot.Parse(saved); err == nil && (!p.Signed() || p.SameCode(before)) {
			return nil, errors.New("it has changed since it was installed")
		}
	}
	return p, nil
}

// script checks a script. One that another release wrote is accepted.
func (c *espCheck) script(dir string, ours []byte) {
	name := dir + "/" + scriptName
	found := c.read(name)
	cutFrom := func(whole []byte) bool { return len(found) < len(whole) && bytes.HasPrefix(whole, found) }
	if !bytes.HasPrefix(found, []byte(scriptStart)) || bytes.IndexByte(found, 0) >= 0 || cutFrom(ours) || cutFrom(c.saved[name]) {
		c.damaged[name] = errors.New("it is missing or incomplete")
	}
}

func isScript(name string) bool { return path.Base(name) == scriptName }

// needsPrograms reports whether shim or GRUB must be replaced, and not only scripts.
func (c *espCheck) needsPrograms() bool {
	return c.volume == nil || slices.ContainsFunc(slices.Collect(maps.Keys(c.damaged)), func(name string) bool { return !isScript(name) })
}

// hasCopy reports whether the copy can repair the programs.
func (c *espCheck) hasCopy() bool { return c.matchesCopy(c.efi.bootFile()) }

// damage lists what keeps the firmware from starting GRUB's script.
func (c *espCheck) damage() (faults []error) {
	if c.volume == nil {
		return []error{errors.New("the ESP's filesystem is damaged, so UEFI may not boot this disk")}
	}
	for _, name := range slices.Sorted(maps.Keys(c.damaged)) {
		faults = append(faults, fmt.Errorf("%s/%s on the ESP is damaged: %w", efiDir, name, c.damaged[name]))
	}
	return faults
}

// faults lists the damage, and also an ESP that has no room for the next loader beside this one.
func (c *espCheck) faults() []error {
	if c.volume != nil && c.volume.Free() < roomFor(c.found) && len(c.foreignFiles()) > 0 {
		return append(c.damage(), fmt.Errorf("the ESP is full: it has %s free, and a new shim and GRUB need %s", text.Bytes(c.volume.Free()), text.Bytes(roomFor(c.found))))
	}
	return c.damage()
}

// roomFor is the space that an update needs. It allows for directories, and for a larger loader.
func roomFor(files espFiles) int64 {
	size := int64(2 << 20)
	for _, content := range files {
		size += int64(len(content))
	}
	return size
}

// foreignFiles lists those that are not ours, the largest first.
func (c *espCheck) foreignFiles() []string {
	sizes := c.volume.Sizes()
	maps.DeleteFunc(sizes, func(file string, size int64) bool {
		return size == 0 || slices.ContainsFunc(slices.Collect(maps.Keys(c.found)), func(ours string) bool { return strings.EqualFold(file, efiDir+"/"+ours) })
	})
	names := slices.Sorted(maps.Keys(sizes))
	slices.SortStableFunc(names, func(a, b string) int { return int(sizes[b] - sizes[a]) })
	return names
}

// ESPFaults lists what is wrong with the ESP, and says whether RepairESP can repair it from the disk alone.
func (g GRUB) ESPFaults(disk *partition.Disk) (faults []error, fromCopy bool) {
	c, err := g.checkESP(disk)
	if err != nil {
		return []error{err}, false
	}
	return c.faults(), c.hasCopy() || !c.needsPrograms()
}
