// Package tool runs the few outside programs that osupgrade needs.
package tool

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// Tool is an outside program.
type Tool struct {
	names []string // as the distributions call it
	pkg   string
}

// The programs in use.
var (
	Mke2fs       = Tool{[]string{"mke2fs"}, "e2fsprogs"}
	E2fsck       = Tool{[]string{"e2fsck"}, "e2fsprogs"}
	MkfsBtrfs    = Tool{[]string{"mkfs.btrfs"}, "btrfs-progs"}
	Journalctl   = Tool{[]string{"journalctl"}, "systemd"}
	Reboot       = Tool{[]string{"reboot"}, "systemd-sysv"}
	Chroot       = Tool{[]string{"chroot"}, "coreutils"}
	Sudo         = Tool{[]string{"sudo"}, "sudo"}
	Nft          = Tool{[]string{"nft"}, "nftables"}
	IptablesSave = Tool{[]string{"iptables-save"}, "iptables"}
	QemuImg      = Tool{[]string{"qemu-img"}, "qemu-utils (qemu-img on Fedora, qemu-tools on SUSE)"}
	GrubMkimage  = Tool{[]string{"grub-mkimage", "grub2-mkimage"}, "grub-common (grub2-tools on Fedora, grub2 on SUSE)"}
)

// At is the program at this absolute path.
func At(path string) Tool { return Tool{[]string{path}, "that provides it"} }

// Path finds the program. If it is missing, the error names the package to install.
func (t Tool) Path() (string, error) {
	// Neither a rescue shell nor early boot is sure to have sbin on PATH.
	for _, dir := range []string{"", "/usr/sbin", "/sbin", "/usr/bin"} {
		for _, name := range t.names {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path, nil
			}
		}
	}
	return "", fault.Failed.Errorf(reason.MissingTool, "%s is missing: install the package %s", t.names[0], t.pkg)
}

// Run runs the program and returns its standard output and error.
func (t Tool) Run(ctx context.Context, args ...string) (string, error) {
	path, err := t.Path()
	if err != nil {
		return "", err
	}
	// A mkfs must not outlive the run that holds the lock. The kernel sends the parent-death signal when the starting
	// thread exits, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := exec.CommandContext(ctx, path, args...)
	// Some of the output is parsed, so it must not be translated.
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	if err != nil {
		return string(out), fmt.Errorf("%s: %w: %s", t.names[0], err, strings.TrimSpace(string(out)))
	}
	return string(out), nil
}
