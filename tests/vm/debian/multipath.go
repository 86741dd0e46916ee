package debian

import (
	"slices"
	"strings"
)

// DracutInitramfs is where Multipath keeps a second initramfs, made by dracut.
const DracutInitramfs = "opt/dracut.img"

const multipathModules = "virtio_pci virtio_scsi sd_mod dm_multipath dm_service_time btrfs crc32c_generic xxhash_generic blake2b_generic"

// missedByDracut are multipath's plug-ins and udev rules. Debian 12's dracut looks for them under Fedora's names.
const missedByDracut = "usr/lib/multipath/*.so usr/lib/udev/kpartx_id usr/lib/udev/rules.d/*-dm-mpath.rules usr/lib/udev/rules.d/*-dm-parts.rules " +
	"usr/lib/udev/rules.d/*-kpartx.rules usr/lib/udev/rules.d/*-multipath.rules usr/lib/udev/rules.d/*-del-part-nodes.rules"

// Multipath is Small with SCSI, an initramfs that joins the paths to a disk, and
// the tools that osupgrade install needs.
var Multipath = Recipe{"multipath", "bookworm", slices.Concat(
	[]string{
		system, "--include=initramfs-tools,multipath-tools-boot,dracut-core,btrfs-progs,grub-common,grub-pc-bin,grub-efi-amd64-bin",
		strings.Replace(smallInitramfs, modules, multipathModules, 1),
		`--essential-hook=printf 'defaults {\n\tfind_multipaths greedy\n}\n' > "$1"/etc/multipath.conf`,
	},
	leanKeeping("drivers/scsi ", "drivers/md "),
	[]string{`--customize-hook=chroot "$1" dracut --no-hostonly --compress "zstd -3" --add multipath --omit "kernel-modules kernel-modules-extra"` +
		` --install "$(cd "$1" && printf '/%s ' ` + missedByDracut + `)"` +
		` --add-drivers "` + multipathModules + `" /` + DracutInitramfs + ` "$(ls "$1"/lib/modules)"`},
)}
