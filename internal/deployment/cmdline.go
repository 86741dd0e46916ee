package deployment

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/family"
	"github.com/osupgrade/osupgrade/internal/live/lockup"
	"github.com/osupgrade/osupgrade/pkg/bootloader"
)

const (
	idArg    = "osupgrade.deployment="
	trialArg = "osupgrade.trial"
)

// Each of these turns a way in which a boot hangs into a reboot: the kernel's panic
// and lock-up, initramfs-tools' shell, and dracut's wait and shell. A good deployment
// has none, so that its shell is there for whoever has to mend it.
var trialArgs = slices.Concat([]string{trialArg}, lockup.TrialArgs,
	[]string{"rd.timeout=" + strconv.Itoa(int(rootWait.Seconds())), "rd.shell=0", "rd.emergency=reboot"})

// Entry is the boot entry, given the arguments that find the root filesystem.
func (i Info) Entry(rootArgs []string) bootloader.Entry {
	// "gpt" lets the kernel use the backup table, should power fail as data grows.
	ours := []string{"ro", "gpt", "systemd.gpt_auto=no", "init=/" + Binary, idArg + strconv.Itoa(i.ID)}
	if i.Adopted {
		// Its disk may have a DOS table, and the leftovers of a GPT. rootArgs name its init.
		ours = []string{"ro", "systemd.gpt_auto=no", idArg + strconv.Itoa(i.ID)}
	}
	args := slices.Concat(rootArgs, ours, i.Args())
	if !i.Adopted && cmdline.Value(rootArgs, "rootfstype") == "btrfs" {
		args = append(args, i.guardArgs(poolGuard)...)
	}
	return bootloader.Entry{ID: i.ID, Version: i.Version, Args: args, TrialArgs: slices.Concat(trialArgs, i.guardArgs(trialGuard))}
}

// Args are the image's and then the node's, which so have the last word.
func (i Info) Args() []string { return slices.Concat(i.ImageArgs, i.KernelArgs) }

func isOurs(name string) bool {
	return slices.Contains([]string{"root", "rootfstype", "rootflags", "init", "rw", "--"}, name) || strings.HasPrefix(name, "osupgrade.")
}

// CheckKernelArgs refuses arguments that would undo ours, or not arrive.
func CheckKernelArgs(args []string) error {
	for _, arg := range args {
		// An initramfs may cut the line at each space, quoted or not.
		for word := range strings.FieldsSeq(arg) {
			if isOurs(cmdline.Name(word)) {
				return fault.Usage.Errorf(reason.BadKernelArg, "the kernel argument %q would replace one that osupgrade sets: remove it", arg)
			}
		}
		if slices.Contains([]string{"rd.luks.uuid", "rd.luks.name", "cryptdevice", "cryptopts", "rd.md.uuid"}, cmdline.Name(arg)) {
			return fault.Usage.Errorf(reason.UnsupportedDisk, "the kernel argument %q asks for an encrypted or mirrored system disk, which is not supported: remove it", arg)
		}
	}
	// Leave room for our own.
	return fault.Usage.Wrap(reason.BadKernelArg, bootloader.CheckArgs(append([]string{strings.Repeat("x", 400)}, args...)))
}

// TakeFamily notes an image's family, and those of its own arguments that suit this node.
func (i *Info) TakeFamily(name string, own []string) {
	f := family.Named(name)
	hasConsole := cmdline.Value(i.KernelArgs, "console") != ""
	i.Family, i.FamilyPaths = name, f.Shared
	i.ImageArgs = slices.DeleteFunc(slices.Concat(own, f.KernelArgs), func(arg string) bool {
		name := cmdline.Name(arg)
		// Consoles add up, and the kernel takes only the first of a kind.
		return isOurs(name) || name == "ro" || slices.Contains(f.DroppedArgs, name) || name == "console" && hasConsole
	})
}

// CheckImageArgs refuses an image whose arguments cannot be passed beside the node's.
func (i Info) CheckImageArgs() error {
	if err := CheckKernelArgs(i.Args()); err != nil {
		_, code := fault.Of(err)
		return fault.Refused.Errorf(code, "with the arguments in the image's kargs.d or bootargs.cfg: %s", err.Error())
	}
	return nil
}

// Boot is what GRUB said that it started.
type Boot struct {
	ID    int
	Trial bool
}

// OnNode reports whether osupgrade booted the machine, also from a container on it.
func OnNode() bool { return thisBoot("/").ID > 0 }

func thisBoot(root string) (boot Boot) {
	line, _ := os.ReadFile(filepath.Join(root, "proc/cmdline"))
	for _, arg := range cmdline.Split(string(line)) {
		if value, ok := strings.CutPrefix(arg, idArg); ok {
			boot.ID, _ = strconv.Atoi(value)
		}
		boot.Trial = boot.Trial || arg == trialArg
	}
	return boot
}

// Booted fails on a machine that osupgrade did not boot, and in a container on
// one that it did.
func Booted() (Boot, error) { return BootedAt("/") }

// BootedAt is Booted for the system at root.
func BootedAt(root string) (Boot, error) {
	boot := thisBoot(root)
	if _, err := os.Stat(filepath.Join(root, Binary)); err != nil || boot.ID <= 0 {
		return Boot{}, fault.Usage.Errorf(reason.NotANode,
			"osupgrade did not boot this machine: name a disk or image file with --disk, or see osupgrade adopt --help")
	}
	return boot, nil
}
