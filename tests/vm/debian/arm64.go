package debian

import (
	"context"
	"os/exec"
	"slices"
	"syscall"
)

const arm64Kernel = "--include=linux-image-cloud-arm64"

// ARM64 has its own GRUB and no SSH server. Its packages are set up under
// emulation, so each one costs time.
var ARM64 = Recipe{"arm64", "bookworm", slices.Concat([]string{
	arm64Kernel, "--variant=essential", "--skip=check/qemu", smallInitramfs,
	"--include=initramfs-tools,systemd,systemd-sysv,udev,dbus,e2fsprogs,kmod,zstd,grub-efi-arm64-bin,grub-efi-arm64-signed,shim-signed",
	"--dpkgopt=path-exclude=/usr/lib/aarch64-linux-gnu/gconv/*",
}, lean)}

// Arch is the root's architecture, as Go and Debian both name it.
func (r Recipe) Arch() string {
	if slices.Contains(r.args, arm64Kernel) {
		return "arm64"
	}
	return "amd64"
}

// The pattern is the head of an ELF file for arm64. With F the kernel opens the
// emulator at once, so that it need not be in the root.
const registerEmulator = `set -e
emulator=$(command -v qemu-aarch64-static) || { echo "qemu-aarch64-static is missing: run make test-arm64" >&2; exit 1; }
mount -t proc proc /proc
mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc || { echo "a private binfmt_misc needs Linux 6.7" >&2; exit 1; }
printf %s ':arm64:M::\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00:` +
	`\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff:'"$emulator:F" >/proc/sys/fs/binfmt_misc/register
QEMU_CPU=cortex-a53 exec "$@"`

// emulated gives a command under which arm64 programs run. Its user namespace
// has a binfmt_misc of its own, so nothing is registered on the host.
func emulated(ctx context.Context, args []string) *exec.Cmd {
	same := []syscall.SysProcIDMap{{Size: 1 << 16}}
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-c", registerEmulator, "sh"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		UidMappings: same, GidMappings: same, GidMappingsEnableSetgroups: true,
	}
	return cmd
}
