package bootorder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/secureboot"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Machine is where the files of an adopted machine's boot order are.
type Machine struct {
	// Counter holds the order and our script, on a filesystem that GRUB can write.
	Counter string
	// Menu reads the Hook, which leads GRUB to those. With no Menu, only Counter is used.
	Menu Menu
	Hook string
	// Entries has a copy of what GRUB loads for each deployment, since it may be unable to read the root.
	Entries string
	// OldRoot is the old system's tree, and OldName what the system is called.
	OldRoot, OldName string
	// EFI is /sys/firmware/efi if this is the running machine, and else "".
	EFI string
}

// Hooked is the GRUB that an adopted machine had already. Its code stays as it is.
type Hooked struct {
	grub
	Machine
}

// Hook gives the boot order of an adopted machine.
func Hook(m Machine) Hooked { return Hooked{grub{GRUB: bootloader.Hooked(m.Counter), efi: m.EFI}, m} }

// Read implements Order.
func (h Hooked) Read() (bootloader.Order, bool, []error) {
	order, lost, faults := h.grub.Read()
	if h.Menu == "" {
		return order, lost, faults
	}
	if now, wanted, err := h.Menu.withHook(h.Hook); err != nil {
		faults = append(faults, fmt.Errorf("custom.cfg is unreadable: %w", errors.Unwrap(err)))
	} else if !bytes.Equal(now, wanted) {
		faults = append(faults, errors.New("osupgrade's block in custom.cfg is missing or was edited, so GRUB may pass the deployments by"))
	}
	return order, lost, faults
}

// Restore implements Order. The script comes before the hook that leads to it.
func (h Hooked) Restore() error {
	if err := h.grub.Restore(); err != nil || h.Menu == "" {
		return err
	}
	return h.Menu.hook(h.Hook)
}

// Findings implements Order.
func (h Hooked) Findings() []api.Finding {
	if h.Menu == "" {
		return nil
	}
	return []api.Finding{finding.Of(finding.BootMenu, h.Menu.CheckHookable(), "the machine's own GRUB reads osupgrade's hook",
		"add this as its last line: source ${config_directory}/custom.cfg")}
}

// Mend implements Order. MendEntries has done all that there is.
func (Hooked) Mend(context.Context, []string, bootloader.KeepCopy) ([]string, error) {
	return nil, nil
}

// Reinstall implements Order.
func (Hooked) Reinstall(context.Context, []string) error {
	return fault.Usage.Errorf(reason.Adopted, "an adopted machine keeps its own GRUB: write that anew with grub-install, from the old system or a rescue system")
}

// Update implements Order.
func (h Hooked) Update([]string) ([]string, error) {
	if updated, err := h.UpdateScript(); !updated {
		return nil, err
	}
	return []string{"brought osupgrade's GRUB script up to date"}, nil
}

// CheckImage implements Order. It refuses a kernel for Secure Boot only if it can tell why
// one that is installed starts, since a machine may trust keys that it does not show.
func (h Hooked) CheckImage(tree fs.FS, kernel string, _, _ []string) error {
	firmware, err := secureboot.ReadFirmware(h.EFI, nil)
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
	old, _ := filepath.Glob(filepath.Join(h.Entries, "../../vmlinuz*"))
	ours, _ := filepath.Glob(h.Entries + "/*/.osupgrade/vmlinuz")
	for _, installed := range append(old, ours...) {
		if check(os.ReadFile(installed)) == nil {
			return fault.Refused.Errorf(reason.SecureBoot, "Secure Boot would refuse its kernel: %w; ship one that the vendor of this machine's shim has signed, or enrol its certificate with mokutil --import", refusal)
		}
	}
	return nil
}
