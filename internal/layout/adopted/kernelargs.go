package adopted

import (
	"regexp"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
)

// rootArgs work for initramfs-tools and dracut alike. flags is the old system's rootflags.
func rootArgs(root volume.Mounted, flags string) []string {
	args := []string{"root=UUID=" + root.UUID}
	if root.Kind == volume.LVM {
		// initramfs-tools activates a volume by this name, and a snapshot of it has the same UUID.
		args[0] = "root=/dev/mapper/" + root.Mapping
	}
	options := slices.DeleteFunc(strings.Split(flags, ","), func(option string) bool { return option == "" || strings.HasPrefix(option, "subvol") })
	if root.Type == "btrfs" {
		options = append(options, "subvol=/"+root.Subvolume)
	}
	if len(options) > 0 {
		args = append(args, "rootflags="+strings.Join(options, ","))
	}
	return append(args, assemblyArgs(root)...)
}

// LVM joins the names of a group and a volume with a dash, and doubles the dashes within them.
var groupAndVolume = regexp.MustCompile(`^((?:[^-]|--)+)-(.+)$`)

// assemblyArgs are for dracut, which assembles nothing unless it is told to.
func assemblyArgs(m volume.Mounted) (args []string) {
	if names := groupAndVolume.FindStringSubmatch(m.Mapping); names != nil {
		args = append(args, "rd.lvm.lv="+strings.ReplaceAll(names[1]+"/"+names[2], "--", "-"))
	}
	if slices.Contains(m.Programs, "mdadm") {
		args = append(args, "rd.auto=1", "rd.luks=0")
	}
	return args
}

// oldSystemsArgs name the arguments that describe the old system, and not the machine.
var oldSystemsArgs = regexp.MustCompile(`^(BOOT_IMAGE|initrd|root|rootflags|rootfstype|init|ro|rw|resume|resume_offset|` +
	`rd\.(auto|lvm.*|md.*|luks.*)|osupgrade\..*|selinux|enforcing|security|lsm|autorelabel|` +
	`splash|rhgb|vt\.handoff|single|rescue|emergency|[1-5Ss]|systemd\.unit)$`)

func (s *Survey) takeKernelArgs(args []string) {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	for _, arg := range args {
		if oldSystemsArgs.MatchString(cmdline.Name(arg)) {
			continue
		}
		if err := deployment.CheckKernelArgs(append(slices.Clone(s.KernelArgs), arg)); err != nil {
			s.warn("the kernel argument %s cannot be passed on, and is left out", arg)
			continue
		}
		s.KernelArgs = append(s.KernelArgs, arg)
	}
}
