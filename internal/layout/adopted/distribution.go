package adopted

import (
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/judge"
)

// distribution is a family of systems that lay /etc out alike. Its paths are where it keeps what every family has.
type distribution struct {
	// ids are values of ID or ID_LIKE in os-release.
	ids                             []string
	crontabs, authorities, nftables string
}

var distributions = []distribution{
	{[]string{"debian", "ubuntu"}, "/var/spool/cron/crontabs", "/usr/local/share/ca-certificates", "/etc/nftables.conf"},
	{[]string{"fedora", "rhel", "centos"}, "/var/spool/cron", "/etc/pki/ca-trust/source/anchors", "/etc/sysconfig/nftables.conf"},
	{[]string{"suse", "opensuse", "sles"}, "/var/spool/cron/tabs", "/etc/pki/trust/anchors", ""},
	{[]string{"arch"}, "/var/spool/cron", "/etc/ca-certificates/trust-source/anchors", "/etc/nftables.conf"},
}

// distributionOf gives one with no paths for a system that is not in the table.
func distributionOf(system judge.Files) distribution {
	release := system.Release()
	own := distribution{ids: strings.Fields(release["ID"] + " " + release["ID_LIKE"])}
	if i := slices.IndexFunc(distributions, own.is); i >= 0 {
		return distributions[i]
	}
	return own
}

func (d distribution) is(other distribution) bool {
	return slices.ContainsFunc(d.ids, func(id string) bool { return slices.Contains(other.ids, id) })
}

// portable are patterns for the settings that mean the same in every distribution.
var portable = strings.Fields(`
	/etc/sysctl.conf /etc/sysctl.d /etc/modprobe.d /etc/modules-load.d /etc/udev/rules.d /etc/udev/hwdb.d /etc/tmpfiles.d /etc/sysusers.d
	/etc/systemd/system /etc/systemd/user /etc/systemd/*.conf /etc/systemd/*.conf.d /etc/credstore* /etc/polkit-1/rules.d
	/etc/crontab /etc/cron.* /etc/logrotate.d /etc/rsyslog.d /etc/environment /etc/profile.d /etc/security/limits.* /etc/ld.so.conf.d
	/etc/ssl/private /etc/ssl/certs /etc/pki/tls/private /etc/pki/tls/certs /etc/letsencrypt /etc/wireguard /etc/krb5.*
	/etc/ufw /etc/default/ufw /etc/firewalld /etc/nftables /etc/exports /etc/exports.d
	/etc/containers /etc/docker /etc/containerd /etc/cni /etc/kubernetes`)

// oldSystemsOwn are patterns for the settings of the old system's packages, initramfs, boot loader and security policy. The image has its own.
var oldSystemsOwn = strings.Fields(`
	/etc/apt /etc/dpkg /etc/dnf /etc/yum* /etc/rpm /etc/pki/rpm-gpg /etc/zypp /etc/pacman* /etc/ucf.conf /etc/.git* /etc/.etckeeper
	/etc/kernel /etc/kernel-img.conf /etc/initramfs-tools /etc/dracut.conf* /etc/mkinitcpio* /etc/default/grub* /etc/grub*
	/etc/selinux /etc/sysconfig/selinux /etc/sysconfig/kernel /etc/sysconfig/bootloader`)

// oldSystemsUnits are patterns for the units that update the old system, or look after its boot loader.
var oldSystemsUnits = strings.Fields(`apt-* dpkg-* unattended-upgrades.* dnf* yum* packagekit* zypp* transactional-update* grub* purge-kernels.* osupgrade*`)
