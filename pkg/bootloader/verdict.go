package bootloader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/secureboot"
)

const maxKernel = 128 << 20

// firmwareViews returns this machine's firmware. If that cannot be read, it returns every firmware that might boot
// the disk.
func (c Chain) firmwareViews(installed *signedLoader) ([]secureboot.Firmware, error) {
	var shim *secureboot.Program
	if installed != nil {
		shim = installed.shim
	}
	f, err := secureboot.ReadFirmware(c.EFI, shim)
	switch {
	case err == nil:
		return []secureboot.Firmware{f}, nil
	case !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("read the firmware's keys: %w", err)
	case shim == nil:
		return nil, nil
	}
	return secureboot.Guesses(shim), nil
}

// checkReplacement fails if anything that boots now would not boot with the newer loader. There is no fallback
// from a bad loader.
func (c Chain) checkReplacement(installed, newer *signedLoader, views []secureboot.Firmware) error {
	if err := newer.checkModules(c.Disk); err != nil {
		return err
	}
	for _, f := range views {
		if !f.Enforcing && installed.checkStart(f) != nil {
			continue
		}
		if err := newer.checkStart(f); err != nil && c.EFI == "" {
			return fmt.Errorf("the node's firmware cannot be checked from here, and might refuse them: %w", err)
		} else if err != nil {
			return err
		}
		for i, root := range c.Kept {
			kernel := readKernel(os.DirFS(root), entryDir+"/vmlinuz")
			startsNow := i == 0 && f.Enforcing || installed.checkKernel(f, kernel) == nil
			if err := newer.checkKernel(f, kernel); err != nil && startsNow {
				entry, _ := ReadEntry(root)
				return fmt.Errorf("that shim would refuse the kernel of deployment %d: %w", entry.ID, err)
			}
		}
	}
	return nil
}

func (s *signedLoader) checkStart(f secureboot.Firmware) error {
	if s == nil {
		return errors.New("the ESP lacks an intact shim and signed GRUB")
	}
	if err := f.CheckShim(s.shim); err != nil {
		return fmt.Errorf("shim %s would be refused: %w", s.shim.Version(), err)
	}
	if err := f.CheckUnder(s.shim, s.grub); err != nil {
		return fmt.Errorf("GRUB %s would be refused: %w", s.grub.Version(), err)
	}
	return nil
}

func (s *signedLoader) checkKernel(f secureboot.Firmware, kernel []byte) error {
	p, err := secureboot.ParseKernel(kernel)
	if err != nil || s == nil {
		return errors.New("it is not a signed EFI program")
	}
	return f.CheckUnder(s.shim, p)
}

func readKernel(tree fs.FS, name string) []byte { return readWithin(tree, name, maxKernel) }

// CheckKernel refuses an image's kernel that Secure Boot would refuse. It does so only if it can explain why the
// current kernel boots, because a machine may trust keys that it does not reveal.
func (c Chain) CheckKernel(image fs.FS, name string) error {
	if f, err := secureboot.ReadFirmware(c.EFI, nil); err != nil || !f.Enforcing || len(c.Kept) == 0 {
		return nil
	}
	installed := installedSigned(c.Disk)
	views, err := c.firmwareViews(installed)
	if err != nil || installed.checkKernel(views[0], readKernel(os.DirFS(c.Kept[0]), entryDir+"/vmlinuz")) != nil {
		return err
	}
	kernel := readKernel(image, name)
	if err := installed.checkKernel(views[0], kernel); err != nil && kernel != nil {
		return fault.Refused.Errorf(reason.SecureBoot, "Secure Boot would refuse its kernel: %w; ship one that the vendor of this node's shim has signed, or enrol its certificate with mokutil --import", err)
	}
	return nil
}
