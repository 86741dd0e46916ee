package adopted

import (
	"context"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/finding"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// loaderRepair leaves the machine's own GRUB to its distribution. Its menu is empty if /boot is out of reach.
type loaderRepair struct{ menu menuFile }

func (r loaderRepair) Findings() []api.Finding {
	if r.menu == "" {
		return nil
	}
	return []api.Finding{finding.Of(finding.BootMenu, r.menu.CheckHookable(), "the machine's own GRUB reads osupgrade's hook",
		"add this as its last line: source ${config_directory}/custom.cfg")}
}

// Mend has nothing left to do after MendEntries.
func (loaderRepair) Mend(context.Context, []string, bootloader.KeepCopy) ([]string, error) {
	return nil, nil
}

func (loaderRepair) Reinstall(context.Context, []string) error {
	return fault.Usage.Errorf(reason.Adopted, "an adopted machine keeps its own GRUB: write that anew with grub-install, from the old system or a rescue system")
}

func (loaderRepair) Review(string, []string) []api.Finding { return nil }

type dataRepair struct{}

func (dataRepair) Mend(context.Context, layout.RepairLevel) error {
	return fault.Usage.Errorf(reason.Adopted, "an adopted machine keeps its data on its own root filesystem: check that with fsck, from a rescue system")
}
