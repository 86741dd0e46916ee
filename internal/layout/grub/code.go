package grub

import (
	"io/fs"

	"github.com/osupgrade/osupgrade/internal/secureboot"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// code implements layout.BootCode.
type code struct {
	files bootloader.GRUB
	disk  *partition.Disk
	efi   string
}

func (c code) chain(kept []string) bootloader.Chain {
	return bootloader.Chain{GRUB: c.files, Disk: c.disk, EFI: c.efi, Kept: kept}
}

func (c code) Firmware() string { return Firmware(c.efi) }

// Firmware identifies the Secure Boot keys below efi. It is "" if they cannot be read.
func Firmware(efi string) string {
	f, err := secureboot.ReadFirmware(efi, nil)
	if err != nil {
		return ""
	}
	return f.Digest()
}

func (c code) CheckImage(tree fs.FS, kernel string, args, kept []string) error {
	if err := c.files.CheckArgs(args); err != nil || c.disk == nil {
		return err
	}
	return c.chain(kept).CheckKernel(tree, kernel)
}

func (c code) Update(kept []string) ([]string, error) {
	if c.disk == nil || len(kept) == 0 {
		return nil, nil
	}
	return c.chain(kept).Update(kept[0])
}

func (c code) BackUp() error {
	if c.disk == nil {
		return nil
	}
	return c.files.CopyBIOS(c.disk)
}
