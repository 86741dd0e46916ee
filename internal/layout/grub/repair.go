package grub

import (
	"context"
	"errors"
	"fmt"

	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// repair implements layout.LoaderRepair.
type repair struct {
	files bootloader.GRUB
	disk  *partition.Disk
	code  code
}

func (r repair) Findings() []api.Finding {
	if r.disk == nil {
		return nil
	}
	tableFaults, beyondRepair := r.disk.TableFaults()
	table := finding.Of(finding.PartitionTable, errors.Join(tableFaults...), "both GPTs and the protective MBR are whole", "osupgrade repair")
	if beyondRepair != nil {
		table = finding.Fault(finding.PartitionTable, beyondRepair.Error(), "repair cannot mend this: save the node's data before it reboots")
	}
	biosFaults, fromCopy := r.files.BIOSFaults(r.disk)
	espFaults, espFromCopy := r.files.ESPFaults(r.disk)
	remedy := "osupgrade repair"
	if len(biosFaults) > 0 && !fromCopy || !espFromCopy {
		remedy += ", on a host that has GRUB's packages"
	}
	return []api.Finding{finding.Of(finding.BootCode, errors.Join(append(biosFaults, espFaults...)...), "GRUB is installed", remedy), table}
}

func (r repair) Review(coming string, kept []string) []api.Finding {
	const check = finding.BootChain
	if r.disk == nil {
		return nil
	}
	review, err := r.code.chain(kept).Review(coming)
	var findings []api.Finding
	switch {
	case err != nil:
		return []api.Finding{finding.Warning(check, err.Error(), "mount efivarfs; until then shim and GRUB stay as they are")}
	case review.Refused != nil:
		findings = append(findings, finding.Fault(check, "at the next boot "+review.Refused.Error(),
			"before any reboot, turn Secure Boot off, or run osupgrade repair with a newer shim and GRUB in the running image"))
	case review.Withheld != nil:
		findings = append(findings, finding.Warning(check, fmt.Sprintf("the disk keeps %s, and not the image's %s, since %v", review.Installed, review.Newer, review.Withheld),
			"update the firmware's keys, as fwupd does, or ship another shim and GRUB; then run osupgrade repair"))
	case review.Newer != "":
		findings = append(findings, finding.OK(check, fmt.Sprintf("%s replace %s once their deployment is confirmed; for one that is, run osupgrade repair", review.Newer, review.Installed)))
	default:
		findings = append(findings, finding.OK(check, "the disk has "+review.Installed))
	}
	if review.LacksCertificate != "" {
		findings = append(findings, finding.Warning(finding.FirmwareKeys, "the firmware's db lacks "+review.LacksCertificate+", and will refuse shims that only it has signed",
			"update the firmware's keys, as fwupd does"))
	}
	return findings
}

func (r repair) Mend(ctx context.Context, kept []string, keep bootloader.KeepCopy) (actions []string, err error) {
	tableFaults, _ := r.disk.TableFaults() // RepairTable meets the same error
	if err := r.disk.RepairTable(); err != nil {
		return nil, err
	}
	biosFaults, _ := r.files.BIOSFaults(r.disk)
	// A machine needs only one of the two, so a failure of one does not stop the other.
	biosErr := r.files.RepairBIOS(ctx, r.disk)
	if biosErr != nil {
		biosFaults = nil
	}
	for _, fault := range append(tableFaults, biosFaults...) {
		actions = append(actions, "mended: "+fault.Error())
	}
	onESP, espErr := r.code.chain(kept).RepairESP(ctx, keep)
	return append(actions, onESP...), errors.Join(biosErr, espErr)
}

func (r repair) Reinstall(ctx context.Context, kept []string) error {
	loader, err := r.code.chain(kept).NewLoader(ctx)
	if err != nil {
		return err
	}
	// Neither needs the other: the ESP has its own copy of the script.
	return errors.Join(r.files.WriteScript(), r.files.Install(loader, r.disk))
}
