package adopted

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/cmdline"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/fstab"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/host"
	"github.com/osupgrade/osupgrade/internal/host/network"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/inventory"
	"github.com/osupgrade/osupgrade/internal/layout/adopted/volume"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Forbid names a variable of the environment. While it is set, the running system is left alone.
const Forbid = "OSUPGRADE_NO_ADOPT"

// Survey is what a look at the running system has found. Making one changes nothing.
type Survey struct {
	Layout
	// Plan grows as more becomes known.
	Plan api.Plan
	// KernelArgs and Persist are what the node's configuration needs.
	KernelArgs, Persist []string
	Reach               state.Reach

	old        judge.Files
	system     inventory.System
	settings   []inventory.Setting
	running    running
	orphanFile bool
	network    network.Network
	setup      network.Setup
	people     accounts
	fstab      []fstab.Entry
	choices
	// suggested has the options that would settle the data that is in use.
	suggested Options

	// carried is laid over the image's files, and deleted is removed from them. Both have absolute paths, as the node sees
	// them. moved has the old system's path for each carried file that had another.
	carried, deleted []string
	moved            map[string]string
	// restricted lists the image's files and directories that get the old system's owner and permissions.
	restricted []string
	// emptyDirs are made without their content. leftSettings are the machine's changes to /etc that the node does not get.
	emptyDirs, leftSettings []string
	// scriptedLinks would enable units that the image has and does not enable. enabled lists more units to enable.
	scriptedLinks, enabled []string

	refusals []error
}

// CheckHost fails unless this process may act on the whole machine that it runs on.
func CheckHost() error {
	if os.Getenv(Forbid) != "" {
		return fault.Usage.Errorf(reason.Forbidden, "%s is set, so this machine is left alone", Forbid)
	}
	if os.Geteuid() != 0 {
		return fault.Usage.Errorf(reason.NeedsRoot, "this needs root: run it with sudo")
	}
	// The kernel's first PID namespace always has this number.
	pids, _ := os.Readlink("/proc/self/ns/pid")
	own, _ := os.Stat("/")
	inits, err := os.Stat("/proc/1/root/.")
	if pids != "pid:[4026531836]" || err != nil || !os.SameFile(own, inits) {
		return fault.Usage.Errorf(reason.Container, "this is a container or a chroot, and adopt takes over a whole machine: run it on the machine itself")
	}
	return nil
}

// Look surveys the running system. What stands in the way is in the plan, unless it keeps
// the rest from being found out.
func Look(ctx context.Context, options Options) (*Survey, error) {
	s := &Survey{Layout: Layout{RootDir: "/", BootDir: "/boot", EFI: runningEFI}, old: judge.FilesOf(os.DirFS("/"))}
	line, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return nil, err
	}
	args, release := cmdline.Split(string(line)), s.old.Release()
	s.Arch, s.OldName = runtime.GOARCH, cmp.Or(release["PRETTY_NAME"], release["NAME"], "Linux")
	for _, look := range []func([]string) error{checkInstaller, s.lookAtRoot, s.lookAtBoot} {
		if err := look(args); err != nil {
			return nil, err
		}
	}
	if err := s.resume(); err != nil {
		return nil, err
	}
	s.takeKernelArgs(args)
	if s.network, err = network.Read(); err != nil {
		return nil, err
	}
	s.Reach = s.network.Reach(ctx)
	if s.running, err = readRunning(ctx); err != nil {
		return nil, fmt.Errorf("find out what this machine runs: %w", err)
	}
	return s, s.lookAtFiles(ctx, options)
}

// readOldSystem reads the old system's packages, settings and accounts.
func (s *Survey) readOldSystem(ctx context.Context) error {
	packages, err := inventory.ReadPackages(ctx, s.RootDir)
	if err != nil {
		return err
	}
	s.old, s.system, s.moved = judge.FilesOf(os.DirFS(s.RootDir)), inventory.Of(s.RootDir, packages), map[string]string{}
	if s.settings, err = s.system.Settings(); err != nil {
		return err
	}
	return s.lookAtAccounts()
}

func (s *Survey) lookAtFiles(ctx context.Context, options Options) error {
	if err := s.readOldSystem(ctx); err != nil {
		return err
	}
	if err := s.takeShares(usualShares, options.Share); err != nil {
		return err
	}
	s.takeMounts()
	if err := errors.Join(s.takeCarries(options.Carry), s.takeLeaves(options.Leave)); err != nil {
		return err
	}
	s.carryMatches(usualCarries)
	s.describe()
	return nil
}

// Verdict says what the first trial is held to.
func (s *Survey) Verdict() host.Adoption {
	return host.Adoption{Reach: s.Reach, LeftUnits: s.leftUnits, LeftPaths: s.leftPaths, KeepsFirewall: s.keepsFirewall()}
}

// Refuse notes a reason why the image would not come up here. It takes nil for none.
func (s *Survey) Refuse(err error) {
	if err != nil {
		_, code := fault.Of(err)
		s.Plan.Obstacles, s.refusals = append(s.Plan.Obstacles, api.Obstacle{Reason: string(code), Message: err.Error()}), append(s.refusals, err)
	}
}

// Refusal has all the obstacles, and the class and the reason of the first.
func (s *Survey) Refusal() error {
	kind, code := fault.Of(s.refusals[0])
	return kind.Errorf(code, "this machine cannot be adopted with this image, and nothing was changed:\n%s", errors.Join(s.refusals...).Error())
}

func (s *Survey) warn(format string, args ...any) {
	s.Plan.Warnings = append(s.Plan.Warnings, fmt.Sprintf(format, args...))
}

// checkInstaller refuses the machines whose own updater owns GRUB and the root.
func checkInstaller(args []string) error {
	for _, other := range []struct{ name, mark, arg string }{
		{"ostree or bootc", "/run/ostree-booted", "ostree"},
		{"Elemental", "/run/elemental", "elemental.mode"},
		{"Kairos or Elemental", "/run/cos", "cos-img/filename"},
	} {
		if _, err := os.Lstat(other.mark); err == nil || cmdline.Value(args, other.arg) != "" {
			return fault.Failed.Errorf(reason.OtherUpdater, "%s installed this machine, and its own updates would undo the hook in GRUB: install it anew from a rescue system, with osupgrade install IMAGE --disk DISK", other.name)
		}
	}
	return nil
}

func (s *Survey) lookAtRoot(args []string) error {
	root, err := volume.At("/")
	if err == nil && root.Type == "vfat" {
		err = errors.New("/ is of type vfat")
	}
	if err != nil {
		return fault.Failed.Errorf(reason.UnsupportedRoot, "%w: adopt needs a root on ext4, XFS or btrfs", err)
	}
	if root.Unsupported != "" {
		s.Refuse(fault.Failed.Errorf(reason.UnsupportedRoot, "the root is on %s, which an image's initramfs cannot be told to assemble: adopt needs a partition, plain LVM or mdraid", root.Unsupported))
	}
	s.Root, s.orphanFile = root.Volume, root.OrphanFile
	s.RootOptions = slices.DeleteFunc(slices.Clone(root.Options), func(option string) bool {
		return slices.Contains([]string{"rw", "ro", "seclabel", "subvol", "subvolid"}, cmdline.Name(option))
	})
	s.RootArgs = rootArgs(root, cmdline.Value(args, "rootflags"))
	s.assembleEarlyVolumes()
	return nil
}

// plainPath needs no quoting in GRUB's script, nor on the kernel's command line.
var plainPath = regexp.MustCompile(`^[\w@./+-]*$`)

func (s *Survey) lookAtBoot(args []string) error {
	boot, err := volume.At("/boot")
	if err == nil && boot.Type == "vfat" {
		err = errors.New("/boot is of type vfat, which has no journal and no owners")
	}
	if err == nil && boot.Point != "/" && boot.Point != "/boot" {
		err = fmt.Errorf("/boot is a link into %s", boot.Point)
	}
	if err == nil && !plainPath.MatchString(boot.Subvolume+s.Root.Subvolume) {
		err = errors.New("the name of a subvolume has characters that GRUB's script cannot take")
	}
	if err != nil {
		return fault.Failed.Errorf(reason.UnsupportedBoot, "%w: adopt needs /boot on ext4, XFS or btrfs", err)
	}
	if boot.Point == "/boot" {
		s.Boot, s.RootArgs = &boot.Volume, appendNew(s.RootArgs, assemblyArgs(boot)...)
		if boot.Unsupported != "" {
			s.Refuse(fault.Failed.Errorf(reason.UnsupportedBoot, "/boot is on %s, which a node could not open", boot.Unsupported))
		}
	}
	s.Refuse(s.findMenu(args))
	s.Refuse(s.findCounter(boot))
	return nil
}

func (s *Survey) findMenu(args []string) error {
	const remedy = "adopt needs a machine that GRUB 2 starts, from a grub.cfg that grub-mkconfig wrote in /boot"
	if cmdline.Value(args, "BOOT_IMAGE") == "" {
		return fault.Failed.Errorf(reason.NoGRUB, "GRUB did not start this kernel: %s", remedy)
	}
	err := errors.New("there is no grub.cfg in /boot/grub or /boot/grub2")
	for _, name := range []string{"grub2/grub.cfg", "grub/grub.cfg"} {
		if info, statErr := os.Lstat(filepath.Join(s.BootDir, name)); statErr != nil || err == nil {
			continue
		} else if at, _ := volume.At(filepath.Join(s.BootDir, name)); !info.Mode().IsRegular() || at.Point != "/" && at.Point != "/boot" {
			err = fmt.Errorf("/boot/%s is on another filesystem, or a link", name)
			continue
		}
		s.Menu = name
		s.HadCustom, err = s.menu().HasCustom(), s.menu().CheckHookable()
	}
	if err != nil {
		return fault.Failed.Errorf(reason.NoGRUB, "%w: %s", err, remedy)
	}
	return nil
}

// findCounter looks for a place where GRUB can write a sector, and Linux writes that same sector.
func (s *Survey) findCounter(boot volume.Mounted) error {
	writable := func(m volume.Mounted) bool {
		return m.Kind == volume.Partition && m.Type != "btrfs" && m.Unsupported == "" && !slices.Contains(m.Options, "data=journal")
	}
	if writable(boot) {
		return nil
	}
	for _, dir := range espPoints {
		if esp, err := volume.At("/" + dir); err == nil && esp.Point == "/"+dir && esp.Type == "vfat" && writable(esp) {
			s.ESP, s.ESPDir = &esp.Volume, esp.Point
			return nil
		}
	}
	return fault.Failed.Errorf(reason.NoCounter, "GRUB has nowhere to count a try, so a failed image would be tried for ever: it cannot write /boot (%s), "+
		"and no ESP on a plain partition is mounted; give the machine a /boot or an ESP on a plain partition", describeVolume(boot.Volume))
}

func describeVolume(v volume.Volume) string {
	if v.Kind == volume.Partition {
		return v.Type + " on a partition"
	}
	return v.Type + " on " + string(v.Kind)
}

// resume takes over what an earlier adoption has recorded.
func (s *Survey) resume() error {
	earlier, err := Load(s.RootDir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return s.checkNothingInTheWay()
	case err != nil:
		return err
	case earlier.Finished:
		return ErrFinished
	case earlier.Undone:
		return fault.Failed.Errorf(reason.UndoUnfinished, "an earlier adoption is not all removed: run osupgrade adopt --undo first")
	case (earlier.ESP == nil) != (s.ESP == nil) || earlier.hook() != s.hook():
		return fault.Failed.Errorf(reason.MachineChanged, "/boot or the ESP has changed since this machine was adopted: run osupgrade adopt --undo first")
	}
	s.HadCustom, s.Shares, s.Rest = earlier.HadCustom, earlier.Shares, earlier.Rest
	return nil
}

func (s *Survey) checkNothingInTheWay() error {
	for _, dir := range []string{path.Join(s.RootDir, Ours), string(s.Records()), s.Counter()} {
		entries, err := os.ReadDir(dir)
		// A run that was cut short may have left the start of its record.
		entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), path.Base(recordFile)) })
		if len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fault.Failed.Errorf(reason.InTheWay, "%s exists, and osupgrade needs that name: move it away", dir)
		}
	}
	return nil
}

func appendNew(list []string, more ...string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
