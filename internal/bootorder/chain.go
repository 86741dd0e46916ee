package bootorder

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/secureboot"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

func (g grub) chain(kept []string) bootloader.Chain {
	return bootloader.Chain{GRUB: g.GRUB, Disk: g.disk, EFI: g.efi, Kept: kept}
}

func (g grub) Firmware() string {
	f, err := secureboot.ReadFirmware(g.efi, nil)
	if err != nil {
		return ""
	}
	return f.Digest()
}

func (g grub) CheckImage(tree fs.FS, kernel string, args, kept []string) error {
	if err := g.CheckArgs(args); err != nil || g.disk == nil {
		return err
	}
	return g.chain(kept).CheckKernel(tree, kernel)
}

func (g grub) Update(kept []string) ([]string, error) {
	if g.disk == nil || len(kept) == 0 {
		return nil, nil
	}
	return g.chain(kept).Update(kept[0])
}

func (g grub) Review(coming string, kept []string) []api.Finding {
	const check = finding.BootChain
	if g.disk == nil {
		return nil
	}
	r, err := g.chain(kept).Review(coming)
	var findings []api.Finding
	switch {
	case err != nil:
		return []api.Finding{finding.Warning(check, err.Error(), "mount efivarfs; until then shim and GRUB stay as they are")}
	case r.Refused != nil:
		findings = append(findings, finding.Fault(check, "at the next boot "+r.Refused.Error(),
			"before any reboot, turn Secure Boot off, or run osupgrade repair with a newer shim and GRUB in the running image"))
	case r.Withheld != nil:
		findings = append(findings, finding.Warning(check, fmt.Sprintf("the disk keeps %s, and not the image's %s, since %v", r.Installed, r.Newer, r.Withheld),
			"update the firmware's keys, as fwupd does, or ship another shim and GRUB; then run osupgrade repair"))
	case r.Newer != "":
		findings = append(findings, finding.OK(check, fmt.Sprintf("%s replace %s once their deployment is confirmed; for one that is, run osupgrade repair", r.Newer, r.Installed)))
	default:
		findings = append(findings, finding.OK(check, "the disk has "+r.Installed))
	}
	if r.LacksCertificate != "" {
		findings = append(findings, finding.Warning(finding.FirmwareKeys, "the firmware's db lacks "+r.LacksCertificate+", and will refuse shims that only it has signed",
			"update the firmware's keys, as fwupd does"))
	}
	return findings
}

func (g grub) Reinstall(ctx context.Context, kept []string) error {
	loader, err := g.chain(kept).NewLoader(ctx)
	if err != nil {
		return err
	}
	// Neither needs the other: the ESP has its own copy of the script.
	return errors.Join(g.WriteScript(), g.Install(loader, g.disk))
}
