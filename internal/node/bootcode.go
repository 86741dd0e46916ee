package node

import (
	"context"
	"errors"

	"github.com/osupgrade/osupgrade/internal/fault"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

func (h *hold) checkBootCode() []Finding {
	return []Finding{judged("boot-code", bootloader.CheckInstalled(h.disk), "GRUB is installed", "osupgrade repair --bootloader")}
}

func (r *repair) refreshLoader(ctx context.Context) error {
	if !r.Bootloader {
		return nil
	}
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
	return errors.Join(r.grub.WriteScript(), loader.Install(r.disk))
}
