package vm_test

import (
	"testing"

	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// moreFilesystems gives a btrfs server a separate /var/cache, and a read-only snapshot in its separate /home.
const moreFilesystems = `mount -o subvolid=5 /dev/vda2 /mnt && btrfs -q subvolume create /mnt/@cache && umount /mnt &&
	echo '/dev/vda2 /var/cache btrfs subvol=@cache 0 0' >>/etc/fstab && mount /var/cache &&
	mkdir /var/cache/app /var/cache/later && touch /var/cache/app/file /var/cache/later/file && btrfs -q subvolume snapshot -r /home /home/.snapshot`

// likeSUSE moves sshd's settings to where SUSE has them. The running sshd has read them already.
const likeSUSE = `mkdir -p /usr/etc/ssh/sshd_config.d && mv /etc/ssh/sshd_config /usr/etc/ssh &&
	echo 'Include /usr/etc/ssh/sshd_config.d/*.conf' >>/usr/etc/ssh/sshd_config && echo 'MaxAuthTries 17' >/usr/etc/ssh/sshd_config.d/50-tries.conf`

func TestTheAdministratorOfAnAdoptedServerCanLogIn(t *testing.T) {
	eachServer(t, []vm.Shape{vm.Btrfs}, func(t *testing.T, lab *vm.Lab, s *vm.Server) {
		lab.UseRoot(debian.ServerWithSELinux)
		hardened := forServers(lab, "1.0.0", vm.File{Path: "etc/ssh/sshd_config.d/10-hardened.conf", Data: "AllowGroups operators\n"})
		wantIn(t, unwrapped(s.WantExit(3, "osupgrade adopt --yes "+hardened.Name).Stdout), "the image's /etc/ssh/sshd_config.d/10-hardened.conf", "admin: sshd's AllowGroups")

		s.Run(moreFilesystems + " && " + likeSUSE)
		good := forServers(lab, "1.0.1", enforcing)
		// A kubelet whose Node cannot be drained stops the reboot, and the image stays armed.
		s.Run("cp /bin/sleep /usr/local/bin/kubelet && systemd-run -q --service-type=exec /usr/local/bin/kubelet infinity")
		wantIn(t, s.WantExit(4, "osupgrade adopt --yes --reboot --share /var/cache/app "+good.Name).Stderr, "was not rebooted", "kubectl drain old-server")
		s.RebootWith("systemctl reboot", 2)
		s.WantVersion(good)
		const labelUnits = "ls /run/systemd/system | grep ^osupgrade-label; systemctl list-units --failed --plain --no-legend 'osupgrade-*'"
		wantIn(t, s.SSH("sudo getenforce; sudo sshd -T | grep maxauthtries; stat -c %C .ssh/authorized_keys"), "Enforcing", "maxauthtries 17", "ssh_home_t")
		wantIn(t, s.Run("stat -c %C /var/cache/app/file"), ":var_t:")
		s.WantOutput(labelUnits, "osupgrade-label@home.service\nosupgrade-label@run-osupgrade-machine-root-var-cache.service")

		s.Run("echo '/run/osupgrade/machine/root/var/cache/later /var/cache/later none bind 0 0' >>/etc/fstab")
		s.RebootWith("systemctl reboot", 2)
		wantIn(t, s.SSH("stat -c %C /var/cache/later/file"), ":var_t:")
		s.WantOutput(labelUnits, "osupgrade-label@run-osupgrade-machine-root-var-cache.service")
	})
}
