package judge

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
)

// fipsScript is dracut's. With fips=1 it verifies the kernel against an HMAC, and halts if that
// fails. It looks for both in /boot of the root, or on the partition that boot= names.
const fipsScript = "fips.sh"

// fipsCheck is what that script would find. The zero value means that the initramfs does not have the script.
type fipsCheck struct {
	runs, hasFiles bool
	kernel         Kernel
}

func findFIPSCheck(t tree, k Kernel) fipsCheck {
	hasFiles := slices.ContainsFunc(t.list("boot"), func(name string) bool {
		return strings.HasSuffix(name, "-"+k.Version) && t.exists("boot/"+name) && t.exists("boot/."+name+".hmac")
	})
	return fipsCheck{t.initramfs(k.Initramfs).checksFIPS, hasFiles, k}
}

// FIPSObstacle says why the initramfs would halt with these kernel arguments, or is "".
// On an adopted machine the root that the initramfs sees is the old system's.
func (d Drivers) FIPSObstacle(args []string, adopted bool) string {
	const halts = "with fips=1 its initramfs verifies the kernel against an HMAC in /boot, and would halt, since "
	mode, k := cmdline.Value(args, "fips"), d.fips.kernel
	switch {
	case !d.fips.runs || mode == "" || mode == "0":
		return ""
	case adopted:
		return halts + "on an adopted machine that is the old system's /boot: remove fips=1, or install the image on a disk of its own"
	case cmdline.Value(args, "boot") != "":
		return halts + "boot= names a partition that does not hold them: remove that argument"
	case !d.fips.hasFiles:
		hmac := path.Join(path.Dir(k.Path), "."+path.Base(k.Path)+".hmac")
		return halts + fmt.Sprintf("the image has no /boot/.vmlinuz-%[1]s.hmac beside /boot/vmlinuz-%[1]s: "+
			"copy /%[2]s and /%[3]s to those names, or remove fips=1", k.Version, k.Path, hmac)
	}
	return ""
}
