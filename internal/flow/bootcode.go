package flow

import (
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

// checkBootCode looks at all that firmware reads before GRUB's script runs.
func (h *hold) checkBootCode() []Finding {
	tableFaults, beyondRepair := h.disk.TableFaults()
	table := judged("partition-table", errors.Join(tableFaults...), "both GPTs and the protective MBR are whole", "osupgrade repair")
	if beyondRepair != nil {
		table = judged(table.Check, beyondRepair, "", "repair cannot mend this: save the node's data before it reboots")
	}
	biosFaults, fromCopy := h.grub.BIOSFaults(h.disk)
	espErr, remedy := bootloader.CheckESP(h.disk), "osupgrade repair"
	if espErr != nil || !fromCopy {
		remedy = "osupgrade repair --bootloader, on a host that has GRUB's packages"
	}
	return []Finding{judged("boot-code", errors.Join(append(biosFaults, espErr)...), "GRUB is installed", remedy), table}
}

// bootCodeFaults is checkBootCode for status, which may not have the disk open.
func (h *hold) bootCodeFaults() (faults []string) {
	if h.disk == nil {
		return nil
	}
	for _, f := range h.checkBootCode() {
		if f.Level == Fault {
			faults = append(faults, f.Message+": "+f.Remedy)
		}
	}
	return faults
}

func (h *hold) copyBootCode() {
	if err := h.grub.CopyBIOS(h.disk); err != nil {
		logrus.Warnf("the copy of GRUB's code is not up to date: %v", err)
	}
}

// refreshLoader mends the partition table and GRUB's code.
func (r *repair) refreshLoader(ctx context.Context) error {
	faults, _ := r.disk.TableFaults() // MendTable meets the same error
	if err := r.disk.MendTable(); err != nil {
		return err
	}
	mend := r.reinstallLoader
	if !r.Bootloader {
		biosFaults, _ := r.grub.BIOSFaults(r.disk)
		faults = append(faults, biosFaults...)
		mend = func(ctx context.Context) error { return r.grub.MendBIOS(ctx, r.disk) }
	}
	if err := mend(ctx); err != nil {
		return fmt.Errorf("all but GRUB's code is repaired: %w", err)
	}
	for _, fault := range faults {
		r.did("mended: %v", fault)
	}
	return nil
}

func (r *repair) reinstallLoader(ctx context.Context) error {
	loader, err := bootloader.Build(ctx)
	if err != nil {
		return err
	}
	if root, err := r.store.Root(r.Current().Place); err == nil {
		loader.PreferSigned(root)
	}
	if !loader.Signed() && bootloader.InstalledSigned(r.disk) {
		return fault.Failed.Errorf("missing-tool",
			"the disk has shim and a signed GRUB, and would not boot under Secure Boot without them: install the packages shim-signed and grub-efi-ARCH-signed")
	}
	r.did("wrote GRUB anew")
	// Neither needs the other: the ESP has its own copy of the script.
	return errors.Join(r.grub.WriteScript(), r.grub.Install(loader, r.disk))
}
