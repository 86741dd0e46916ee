package bootloader

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/secureboot"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// Chain is all that runs before the kernel on an installed disk: shim, GRUB and grub.cfg.
type Chain struct {
	GRUB GRUB
	Disk *partition.Disk
	// EFI is /sys/firmware/efi if this machine's firmware starts the disk, and else "".
	EFI string
	// Kept has the roots of the deployments that must stay bootable, starting with the one in use.
	Kept []string
}

// Review compares a disk's shim and GRUB with a deployment's.
type Review struct {
	// Installed names the disk's shim and GRUB, and Newer the deployment's if they are newer.
	Installed, Newer string
	// Withheld says why Update would not install the newer ones.
	Withheld error
	// Refused says why the firmware would not start the installed ones.
	Refused error
	// LacksCertificate names a certificate that the firmware needs for future shims, or is "".
	LacksCertificate string

	installed, newer *signedLoader
}

// Review looks at the deployment at root, and writes nothing.
func (c Chain) Review(root string) (Review, error) {
	return c.review(findSigned(root, firmwares[c.Disk.Arch()]))
}

func (c Chain) review(offered *signedLoader) (Review, error) {
	r := Review{Installed: "an unsigned GRUB", installed: installedSigned(c.Disk)}
	views, err := c.firmwareViews(r.installed)
	if err != nil {
		return r, err
	}
	if r.installed != nil {
		r.Installed = r.installed.String()
	}
	for _, f := range views {
		if f.Enforcing {
			r.Refused, r.LacksCertificate = r.installed.checkStart(f), f.LacksSuccessor()
		}
	}
	if r.newer = offered.ifNewerThan(r.installed); r.newer != nil {
		r.Newer, r.Withheld = r.newer.String(), c.checkReplacement(r.installed, r.newer, views)
	}
	return r, nil
}

// ifNewerThan returns nil unless one program is newer and neither is older. Never downgrade: a shim that has
// started once may have told the firmware to refuse older ones.
func (s *signedLoader) ifNewerThan(installed *signedLoader) *signedLoader {
	if s == nil || installed == nil {
		return s
	}
	shim, grub := secureboot.Compare(s.shim, installed.shim), secureboot.Compare(s.grub, installed.grub)
	addsMokManager := installed.mokManager == nil && s.mokManager != nil
	if shim < 0 || grub < 0 || shim == 0 && grub == 0 && !addsMokManager {
		return nil
	}
	if s.mokManager == nil && s.shim.Version() == installed.shim.Version() {
		s.mokManager = installed.mokManager
	}
	return s
}

// Update installs the shim and GRUB of the deployment at root, and this release's grub.cfg, if they are newer than
// the disk's. Before that it restores a damaged shim or GRUB from the copy. It returns what it did. A power cut
// leaves either the old chain or the new.
func (c Chain) Update(root string) (actions []string, err error) {
	restored, restoreErr := c.restorePrograms()
	actions, err = c.update(root)
	if copyErr := c.GRUB.copyESP(c.Disk); copyErr != nil {
		logrus.Warnf("the copy of the ESP's files is not up to date: %v", copyErr)
	}
	return append(restored, actions...), errors.Join(restoreErr, err)
}

func (c Chain) update(root string) (actions []string, err error) {
	r, err := c.Review(root)
	if err != nil {
		return nil, err
	}
	files, text := c.outdatedScripts()
	if r.newer != nil && r.Withheld == nil {
		maps.Copy(files, r.newer.files(text))
		actions = append(actions, fmt.Sprintf("replaced %s with %s", r.Installed, r.Newer))
	}
	if len(files) > 0 {
		// Only repair may format the ESP, because it first saves what is there.
		_, err := openESP(c.Disk)
		if err == nil {
			err = writeESP(c.Disk, files)
		}
		if err != nil {
			actions, r.Withheld = nil, fmt.Errorf("write the ESP: %w", err)
		}
	}
	// The order does not matter: every version of the script works with every version of the stub.
	updated, err := c.GRUB.UpdateScript()
	if updated {
		actions = append(actions, "brought grub.cfg up to date")
	}
	return actions, errors.Join(r.Withheld, err)
}

// outdatedScripts gives new copies for those on the ESP, and the newest text that there is.
func (c Chain) outdatedScripts() (files espFiles, text []byte) {
	files, text = espFiles{}, espScript(c.Disk)
	volume, err := openESP(c.Disk)
	if err != nil {
		return files, text // doctor reports it
	}
	ours := text
	for _, dir := range volume.Names(efiDir) {
		switch found, _ := volume.ReadFile(efiDir + "/" + dir + "/" + scriptName); {
		case !bytes.HasPrefix(found, []byte(scriptStart)):
		case revision(found) < revision(ours):
			files[dir+"/"+scriptName] = ours
		case revision(found) > revision(text):
			text = found
		}
	}
	return files, text
}

// protect makes the loader keep the disk's shim and GRUB, unless Update would replace them with the loader's.
func (c Chain) protect(l *Loader) error {
	r, err := c.review(l.usableSigned(c.Disk))
	if r.installed != nil && (r.newer == nil || r.Withheld != nil) {
		l.signed = append(slices.Clip(l.signed), r.installed)
	}
	return err
}
