package debian

import (
	"slices"
	"strings"
)

// Server has what an installer leaves on one: GRUB for BIOS and UEFI, LVM, mdraid, sudo and ifupdown.
var Server = Recipe{"server", "bookworm", slices.Concat(
	[]string{
		system, "--include=initramfs-tools,grub2-common,grub-pc-bin,grub-efi-amd64-bin,grub-efi-amd64-signed,shim-signed",
		"--include=lvm2,mdadm,sudo,ifupdown,fdisk,dosfstools,btrfs-progs,xfsprogs",
		strings.Replace(smallInitramfs, modules, modules+" xfs dm_mod raid1", 1),
	},
	leanKeeping("drivers/md ", "fs/xfs ", " fs/nls", "net/bridge "),
)}

// WorkingServer has PostgreSQL 15, nginx, cron and nftables, and GRUB for a BIOS.
var WorkingServer = Recipe{"working-server", "bookworm", slices.Concat(
	[]string{system, "--include=initramfs-tools,grub2-common,grub-pc-bin,sudo,ifupdown,fdisk,postgresql,nginx,cron,nftables,ca-certificates", smallInitramfs},
	forPostgres(leanKeeping(" net/netfilter net/ipv4/netfilter net/ipv6/netfilter")),
)}

// ServerWithNM has NetworkManager too, as the Fedora family does.
var ServerWithNM = Recipe{"server-nm", "bookworm", append(slices.Clip(Server.args), "--include=network-manager")}

// ServerWithSELinux has Debian's policy, which is permissive until a release says otherwise.
var ServerWithSELinux = Recipe{"server-selinux", "bookworm", append(slices.Clip(Server.args), "--include=selinux-policy-default")}

// leanKeeping is lean, but for some directories of modules.
func leanKeeping(dirs ...string) []string {
	args := slices.Clone(lean)
	for i := range args {
		for _, dir := range dirs {
			args[i] = strings.Replace(args[i], dir, "", 1)
		}
	}
	return args
}
