package bootloader

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// KeepCopy stores what a repair is about to remove from the ESP, and returns where it stored it.
type KeepCopy func(name string, content io.Reader) (where string, err error)

// RepairESP repairs what ESPFaults lists, and returns what it did. Shim and GRUB come from the copy on the boot
// partition, or else from NewLoader. Other programs' files are saved before they are removed.
func (c Chain) RepairESP(ctx context.Context, keep KeepCopy) (actions []string, err error) {
	esp, err := c.GRUB.checkESP(c.Disk)
	if err != nil {
		return nil, fault.IO("the ESP", err)
	}
	faults := esp.faults()
	if len(faults) == 0 {
		return nil, nil
	}
	files, err := c.replacements(ctx, esp)
	if err != nil {
		return nil, err
	}
	if actions, err = c.saveAndMakeRoom(esp, files, keep); err != nil {
		return actions, err
	}
	if len(files) > 0 {
		if err := writeESP(c.Disk, files); err != nil {
			return actions, fmt.Errorf("write the ESP: %w", err)
		}
	}
	return append(actions, mended(faults)...), nil
}

func mended(faults []error) (actions []string) {
	for _, fault := range faults {
		actions = append(actions, "mended: "+fault.Error())
	}
	return actions
}

// replacements takes shim and GRUB from the same source, because a shim may refuse another vendor's GRUB.
func (c Chain) replacements(ctx context.Context, esp *espCheck) (espFiles, error) {
	files := espFiles{}
	for name := range esp.damaged {
		if files[name] = nil; isScript(name) {
			files[name] = espScript(c.Disk)
		}
	}
	switch {
	case !esp.needsPrograms():
	case esp.hasCopy():
		maps.Copy(files, esp.saved)
	default:
		l, err := c.loaderForRepair(ctx)
		if err != nil {
			return nil, err
		}
		fresh, err := l.files(c.Disk)
		maps.Copy(files, fresh)
		return files, err
	}
	return files, nil
}

// loaderForRepair works without GRUB's packages, as on a node, if the deployment has a signed loader.
func (c Chain) loaderForRepair(ctx context.Context) (*Loader, error) {
	l, buildErr := Build(ctx, c.Disk.Arch())
	if buildErr != nil {
		l = &Loader{efi: firmwares[c.Disk.Arch()]}
	}
	err := c.chooseSigned(l)
	if buildErr != nil && !l.Signed() {
		return nil, fmt.Errorf("the ESP is damaged, the disk has no copy of its files, and this host cannot build GRUB: %w", buildErr)
	}
	return l, err
}

// NewLoader is GRUB from this host's packages, with the shim and signed GRUB that Update would take.
func (c Chain) NewLoader(ctx context.Context) (*Loader, error) {
	l, err := Build(ctx, c.Disk.Arch())
	if err != nil {
		return nil, err
	}
	return l, c.chooseSigned(l)
}

func (c Chain) chooseSigned(l *Loader) error {
	if len(c.Kept) > 0 {
		l.PreferSigned(c.Kept[0])
	}
	if err := c.protect(l); err != nil {
		return err
	}
	if !l.Signed() && InstalledSigned(c.Disk) {
		return fault.Failed.Errorf(reason.MissingTool,
			"the disk has shim and a signed GRUB, and would not boot under Secure Boot without them: install the packages shim-signed and grub-efi-%s-signed", c.Disk.Arch())
	}
	return nil
}

// saveAndMakeRoom saves a copy of everything that writing the files would destroy, and makes room for them.
func (c Chain) saveAndMakeRoom(esp *espCheck, files espFiles, keep KeepCopy) (actions []string, err error) {
	save := func(what, name string, content io.Reader) error {
		where, err := keep(name, content)
		if err == nil {
			actions = append(actions, text.Line(what+" "+where))
		}
		return err
	}
	if esp.volume == nil {
		err := save("saved the damaged ESP as", "esp.img", c.Disk.Bytes(partition.ESP))
		return actions, err
	}
	for name := range esp.damaged {
		// Somebody may have put a script of their own there.
		if isScript(name) && len(esp.found[name]) > 0 {
			if err := save("saved the ESP's "+name+" as", name, bytes.NewReader(esp.found[name])); err != nil {
				return actions, err
			}
		}
	}
	release, err := c.Disk.Claim(partition.ESP)
	if err != nil {
		return actions, err
	}
	defer release()
	for _, name := range esp.foreignFiles() {
		if esp.volume.Free() >= max(roomFor(esp.found), roomFor(files)+growth(esp.found, files)) {
			break
		}
		content, err := esp.volume.ReadFile(name)
		if err == nil {
			err = save("moved "+name+" off the full ESP, to", name, bytes.NewReader(content))
		}
		if err == nil {
			err = esp.volume.Remove(name)
		}
		if err != nil {
			return actions, fmt.Errorf("make room on the ESP: %w", err)
		}
	}
	return actions, nil
}

// growth is how much more room the files take than those that they replace.
func growth(before, files espFiles) (size int64) {
	for name, content := range files {
		size += int64(max(0, len(content)-len(before[name])))
	}
	return size
}

// restorePrograms is the part of RepairESP that is safe to run unattended: it is atomic, and removes nothing from
// the ESP.
func (c Chain) restorePrograms() (actions []string, err error) {
	esp, err := c.GRUB.checkESP(c.Disk)
	if err != nil || esp.volume == nil || !esp.needsPrograms() || !esp.hasCopy() {
		return nil, err
	}
	programs := maps.Clone(esp.saved)
	maps.DeleteFunc(programs, func(name string, _ []byte) bool { return isScript(name) })
	maps.DeleteFunc(esp.damaged, func(name string, _ error) bool { return programs[name] == nil })
	if len(esp.damaged) == 0 {
		return nil, nil
	}
	if err := writeESP(c.Disk, programs); err != nil {
		return nil, fmt.Errorf("write the ESP: %w", err)
	}
	return mended(esp.damage()), nil
}
