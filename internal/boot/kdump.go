package boot

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/live"
)

// hideGuardFromKdump shows kdump's units the kernel's arguments without the early guard. They
// give those arguments to the crash kernel, whose initramfs has no guard for it to start.
func (r root) hideGuardFromKdump() error {
	line, err := os.ReadFile(r.path("/proc/cmdline"))
	args := cmdline.Split(string(line))
	if !slices.ContainsFunc(args, deployment.IsGuardArg) {
		return err
	}
	const file = live.Dir + "/cmdline"
	if err := os.WriteFile(r.path(file), []byte(strings.Join(slices.DeleteFunc(args, deployment.IsGuardArg), " ")+"\n"), 0o444); err != nil {
		return err
	}
	for _, unit := range []string{"kdump", "kdump-early", "kdump-tools"} {
		err = errors.Join(err, r.writeUnit(unit+".service.d/osupgrade.conf", "[Service]\nBindReadOnlyPaths="+file+":/proc/cmdline\n"))
	}
	return err
}
