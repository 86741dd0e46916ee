package debian

import (
	"slices"
	"strings"
)

// Recipe says how to build one root.
type Recipe struct {
	Name  string
	suite string
	args  []string // for mmdebstrap
}

const system = "--include=linux-image-cloud-amd64,systemd,systemd-sysv,udev,dbus,e2fsprogs,openssh-server,iproute2,kmod,zstd"

// Under emulation each file of an image and each byte of an initramfs costs
// time on every upgrade and boot.
var lean = []string{
	"--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr", // else the usrmerge package brings in Perl
	"--dpkgopt=path-exclude=/lib/udev/hwdb.d/*",
	"--dpkgopt=path-exclude=/usr/share/bug/*",
	"--dpkgopt=path-exclude=/usr/share/lintian/*",
	"--dpkgopt=path-exclude=/usr/share/doc/*",
	"--dpkgopt=path-exclude=/usr/share/info/*",
	"--dpkgopt=path-exclude=/usr/share/locale/*",
	"--dpkgopt=path-exclude=/usr/share/man/*",
	"--dpkgopt=path-exclude=/usr/share/zoneinfo/*",
	"--dpkgopt=path-exclude=/usr/share/bash-completion/*",
	"--dpkgopt=path-exclude=/usr/share/zsh/*",
	"--dpkgopt=path-exclude=/usr/lib/x86_64-linux-gnu/gconv/*",
	`--customize-hook=cd "$1"/lib/modules/*/kernel &&
		rm -rf arch/x86/kvm net/netfilter net/ipv4/netfilter net/ipv6/netfilter net/bridge net/sched net/sunrpc net/ceph \
			net/sctp net/tipc net/rds net/dccp net/smc net/rxrpc net/openvswitch net/9p \
			drivers/infiniband drivers/net/ethernet drivers/scsi drivers/target drivers/nvme drivers/md drivers/xen drivers/block/drbd \
			fs/xfs fs/nfs* fs/lockd fs/smb fs/ceph fs/ocfs2 fs/gfs2 fs/dlm fs/f2fs fs/nls &&
		chroot "$1" depmod "$(ls "$1"/lib/modules)"`,
}

const modules = "virtio_pci virtio_blk btrfs crc32c_generic xxhash_generic blake2b_generic"

// A hook adds the modules, since those in /etc/initramfs-tools/modules are all
// loaded on every boot, and btrfs takes seconds to load.
const smallInitramfs = `--essential-hook=d="$1"/etc/initramfs-tools && mkdir -p "$d"/conf.d "$d"/hooks &&
	printf 'MODULES=list\nBUSYBOX=n\nCOMPRESS=zstd\nCOMPRESSLEVEL=3\nRESUME=none\nFSTYPE=ext4\n' > "$d"/conf.d/small &&
	printf '#!/bin/sh\n[ "$1" = prereqs ] && exit 0\n. /usr/share/initramfs-tools/hook-functions\nmanual_add_modules ` + modules + `\n' > "$d"/hooks/small &&
	chmod +x "$d"/hooks/small`

const smallDracut = `--essential-hook=mkdir -p "$1"/etc/dracut.conf.d &&
	printf 'hostonly=no\ncompress="zstd -3"\ndrivers+=" ` + modules + ` "\n' > "$1"/etc/dracut.conf.d/small.conf`

var (
	// Small is the least that boots and takes an SSH login.
	Small = Recipe{"small", "bookworm", slices.Concat([]string{system, "--include=initramfs-tools", smallInitramfs}, lean)}

	// Dracut is Small with dracut's initramfs, which has systemd inside.
	Dracut = Recipe{"dracut", "bookworm", slices.Concat([]string{system, "--include=dracut", smallDracut}, lean)}

	// SELinux is Small with Debian's policy, which is permissive until a release says otherwise.
	SELinux = Recipe{"selinux", "bookworm", slices.Concat([]string{system, "--include=initramfs-tools,selinux-policy-default", smallInitramfs}, lean)}

	// SQLite is Small with a database, for hooks to migrate.
	SQLite = Recipe{"sqlite", "bookworm", slices.Concat([]string{system, "--include=initramfs-tools,sqlite3", smallInitramfs}, lean)}

	// Node is what a Kubernetes node might run: nothing is left out, and it has
	// containerd and Python.
	Node = Recipe{"node", "bookworm", []string{system, "--include=initramfs-tools,containerd,iptables,python3,ca-certificates,curl", smallInitramfs}}

	// Unpatched is Node as the last point release had it, before the security updates since.
	Unpatched = Recipe{"unpatched", "bookworm", append(slices.Clone(Node.args), `--aptopt=APT::Default-Release "bookworm"`)}

	// Cloud12 and Cloud13 are one server, with cloud-init and SQLite, in two
	// releases of Debian. Nothing is left out, and no account's id is pinned.
	Cloud12 = Recipe{"cloud12", "bookworm", cloud}
	Cloud13 = Recipe{"cloud13", "trixie", cloud}

	// Postgres12 has PostgreSQL 15, and Postgres13 has 17. Each build makes an empty cluster of
	// its own, so Postgres13Rebuilt has the same packages and another cluster.
	Postgres12        = Recipe{"postgres12", "bookworm", postgres}
	Postgres13        = Recipe{"postgres13", "trixie", postgres}
	Postgres13Rebuilt = Recipe{"postgres13-rebuilt", "trixie", postgres}
)

// Loader13 holds only the files of Debian 13's shim and signed GRUB, and of what they depend on.
var Loader13 = Recipe{"loader13", "trixie", []string{"--variant=extract", "--include=shim-signed,grub-efi-amd64-signed"}}

var cloud = []string{system, "--include=initramfs-tools,cloud-init,ca-certificates,sqlite3,sudo,nano,vim-tiny,cron", smallInitramfs}

var postgres = append([]string{system, "--include=initramfs-tools,postgresql", smallInitramfs}, forPostgres(lean)...)

// forPostgres changes a lean root for PostgreSQL, which needs the time zones, and does without its compiler.
func forPostgres(args []string) []string {
	return append(slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return strings.Contains(arg, "zoneinfo") }),
		"--dpkgopt=path-exclude=/usr/lib/*/libLLVM*", "--dpkgopt=path-exclude=/usr/lib/*/libz3*", "--dpkgopt=path-exclude=/usr/lib/postgresql/*/lib/bitcode/*")
}

// Recipes lists them all.
var Recipes = []Recipe{Small, Dracut, SELinux, SQLite, Node, Unpatched, Cloud12, Cloud13, Postgres12, Postgres13, Postgres13Rebuilt, Loader13, ARM64, Multipath, Server, WorkingServer, ServerWithNM, ServerWithSELinux, Netplan, DracutWithLVM}
