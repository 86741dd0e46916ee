package adopted

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/layout/grub"
	"github.com/osupgrade/osupgrade/internal/secureboot"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// bootCode is the machine's own shim and GRUB. Only our script is ever updated.
type bootCode struct {
	files bootloader.GRUB
	// entries is that of the Layout, and efi its EFI.
	entries, efi string
}

func (c bootCode) Firmware() string { return grub.Firmware(c.efi) }
func (bootCode) BackUp() error      { return nil }

func (c bootCode) Update([]string) ([]string, error) {
	if updated, err := c.files.UpdateScript(); !updated {
		return nil, err
	}
	return []string{"brought osupgrade's GRUB script up to date"}, nil
}

// CheckImage refuses a kernel for Secure Boot only if it can tell why
// one that is installed starts, since a machine may trust keys that it does not show.
func (c bootCode) CheckImage(tree fs.FS, kernel string, _, _ []string) error {
	firmware, err := secureboot.ReadFirmware(c.efi, nil)
	if err != nil || !firmware.Enforcing {
		return nil
	}
	check := func(content []byte, err error) error {
		if err != nil {
			return err
		}
		p, err := secureboot.ParseKernel(content)
		if err != nil {
			return errors.New("it is no signed EFI program")
		}
		return firmware.CheckListed(p)
	}
	resolved, _, err := judge.Resolve(tree, kernel)
	if err != nil {
		return err
	}
	refusal := check(fs.ReadFile(tree, resolved))
	if refusal == nil || fault.IsIO(refusal) {
		return refusal
	}
	old, _ := filepath.Glob(filepath.Join(c.entries, "../../vmlinuz*"))
	ours, _ := filepath.Glob(c.entries + "/*/.osupgrade/vmlinuz")
	for _, installed := range append(old, ours...) {
		if check(os.ReadFile(installed)) == nil {
			return fault.Refused.Errorf(reason.SecureBoot, "Secure Boot would refuse its kernel: %w; ship one that the vendor of this machine's shim has signed, or enrol its certificate with mokutil --import", refusal)
		}
	}
	return nil
}
