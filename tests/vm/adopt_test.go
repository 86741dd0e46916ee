package vm_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// forServers publishes a release that has no network of its own, and a user with the id of the server's admin.
func forServers(lab *vm.Lab, version string, files ...vm.File) vm.Release {
	passwd := lab.RootFile("etc/passwd")
	passwd.Data += "app:x:1500:100::/opt/app:/usr/sbin/nologin\n"
	return lab.Release(version, append(files, passwd, vm.File{Path: "usr/lib/systemd/network/50-lan.network", Link: "/dev/null"})...)
}

// wrongAddress comes up with a default route, and where nobody would look for it.
var wrongAddress = vm.File{Path: "usr/lib/systemd/network/00-first.network", Data: "[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\nGateway=10.0.2.2\n"}

// listOldSystem describes every file that a boot of the old system does not change by itself.
const listOldSystem = `find / /boot /boot/efi -xdev \( -path /var/log -o -path /var/lib/systemd -o -path /var/tmp -o -path /tmp -o -path /home -o -path /var/lib/db \
	-o -path /var/lib/sudo -o -path /etc/lvm -o -path /boot/efi/NvVars \) -prune -o -type d -printf '%p %m %U\n' -o -name custom.cfg -printf '%p %m %U\n' -o -printf '%p %m %U %s %T@ %l\n' 2>/dev/null |
	sort -u; cat /boot/grub/custom.cfg 2>/dev/null; true`

func noteOldSystem(s *vm.Server) { s.Run("(" + listOldSystem + ") >/home/before") }

func wantOldSystemAsItWas(s *vm.Server) {
	s.WantOutput("("+listOldSystem+") | diff /home/before - | head -20", "")
}

const identity = "hostname; cat /etc/machine-id; id | cut -d' ' -f1-3; sudo id -u; cat /var/lib/db/table; stat -c %U /var/lib/db/table; grep ^nameserver /etc/resolv.conf"

func adoptCommand(r vm.Release) string {
	return "osupgrade adopt --yes --reboot --share /var/lib/db " + r.Name
}

func TestAServerIsAdoptedAndGivenBack(t *testing.T) {
	vm.Long(t)
	lab := vm.NewLab(t, debian.Server)
	s := lab.StartServer(vm.OnePartition)
	s.Run("printf '# mine' >/boot/grub/custom.cfg")
	noteOldSystem(s)
	before, good := s.SSH(identity), forServers(lab, "1.0.0")

	s.RebootWith(adoptCommand(good), 2)
	s.WantVersion(good)
	if after := s.SSH(identity); after != before {
		t.Fatalf("the machine was:\n%s\nand is:\n%s", before, after)
	}
	s.WantOutput("id -u app | grep -c 1500; touch /usr/new 2>/dev/null || echo more >>/var/lib/db/table", "0")
	wantIn(t, s.Run("osupgrade status"), "directory", "the old system, Debian GNU/Linux 12 (bookworm), the last fallback")

	s.RebootWith("osupgrade adopt --undo --yes --reboot", vm.OldSystem)
	wantOldSystemAsItWas(s)
	s.WantOutput("cat /var/lib/db/table", "rows\nmore")
}

func eachServer(t *testing.T, shapes []vm.Shape, story func(*testing.T, *vm.Lab, *vm.Server)) {
	vm.Long(t)
	for _, shape := range shapes {
		t.Run(shape.Name, func(t *testing.T) {
			lab := vm.NewLab(t, debian.Server)
			s := lab.StartServer(shape)
			story(t, lab, s)
		})
	}
}

var usualServers = []vm.Shape{vm.OnePartition, vm.BootAndLVM}

func TestAnAdoptionThatFailsEndsOnTheOldSystem(t *testing.T) {
	eachServer(t, usualServers, func(t *testing.T, lab *vm.Lab, s *vm.Server) {
		noteOldSystem(s)
		dead := forServers(lab, "1.0.0", brokenInit)
		s.Run("osupgrade adopt --yes " + dead.Name + " && cp -p /boot/grub/grub.cfg /run && update-grub && cp -p /run/grub.cfg /boot/grub/grub.cfg.was")
		s.RebootWith("systemctl reboot", 2, 2, vm.OldSystem)
		s.WantFailed(2, "no-boot")
		wantIn(t, s.Run("osupgrade status"), "Booted:    the old system", "Trial:     1.0.0 failed")
		wantIn(t, s.WantExit(2, "osupgrade upgrade "+dead.Name).Stderr, "old system")

		s.RebootWith(adoptCommand(forServers(lab, "1.0.1", wrongAddress, impatient)), 3, vm.OldSystem)
		s.WantFailed(3, "checks")
		wantIn(t, s.SSH("sudo osupgrade history"), "10.0.2.20", "2001:db8::20")

		s.Run("osupgrade adopt --undo --yes && mv /boot/grub/grub.cfg.was /boot/grub/grub.cfg")
		wantOldSystemAsItWas(s)
		s.RebootWith("systemctl reboot", vm.OldSystem)
	})
}

const agentConfig = "/etc/osupgrade/config.d/50-fleet.yaml"

// upgradeBy has the agent upgrade the server with a BIOS, and the job the other.
func upgradeBy(s *vm.Server, r vm.Release) string {
	if s.Config.Firmware == qemu.BIOS {
		return fmt.Sprintf(`printf 'image: %s\ninterval: 10s\nreboot: {coordinator: none}\n' >%s && systemctl restart osupgrade`, r.Name, agentConfig)
	}
	// The reboot ends the job with a signal.
	return "(osupgrade job --host-root / " + r.Name + " || true)"
}

func TestAnAdoptedServerIsANodeLikeAnyOther(t *testing.T) {
	eachServer(t, usualServers, func(t *testing.T, lab *vm.Lab, s *vm.Server) {
		before, first, second := s.SSH(identity), forServers(lab, "1.0.0"), forServers(lab, "2.0.0")
		s.Run("echo changed >>/usr/share/base-files/motd; echo mine >/usr/share/base-files/notes")
		s.RebootWith(adoptCommand(first), 2)
		s.WantVersion(first)
		wantIn(t, s.WantExit(1, "osupgrade adopt --finish --yes").Stderr, "only fallback")

		s.RebootWith(upgradeBy(s, second), 3)
		s.WantVersion(second)
		s.Run("rm -f " + agentConfig + " && systemctl restart osupgrade")
		const root = "/run/osupgrade/machine/root"
		s.WantOutput("stat -c %h "+root+"/osupgrade/deployments/3/usr/bin/bash", "2")
		s.Run("osupgrade verify 3 && osupgrade doctor")
		s.Run("rm -r " + root + "/boot/grub/custom.cfg " + root + "/boot/osupgrade/entries/2 && ! osupgrade doctor && osupgrade repair && osupgrade doctor")

		wantIn(t, s.WantExit(2, "osupgrade adopt --finish").Stderr, "DELETES:   /usr/lib", "Keeps:     /var/lib/forgotten", "--yes")
		s.RebootWith("osupgrade adopt --finish --yes --reboot", 3)
		s.WantOutput("cd "+root+"; ls usr/bin/bash boot/vmlinuz-* 2>/dev/null; ls usr/share/base-files; cat var/lib/forgotten/table", "motd\nnotes\nrows")
		if status := s.Status(); status.Deployment(vm.OldSystem).ID != 0 {
			t.Fatalf("the old system is still listed: %+v", status)
		}
		wantIn(t, s.WantExit(1, "osupgrade adopt --undo --yes").Stderr, "cannot be had back")

		s.RebootWith("osupgrade rollback --reboot", 2)
		if after := s.SSH(identity); after != before {
			t.Fatalf("the machine was:\n%s\nand is:\n%s", before, after)
		}
	})
}

// stackLinks puts a bridge on a bond on the card, and a VLAN beside it. The bridge seems to have a lease.
// It has a MAC address of its own, and QEMU's network remembers the card's for ever. So the bridge asks for the gateway, which renews that entry.
const stackLinks = `ip address flush eth0 && ip link set eth0 down && ip link add bond0 type bond mode active-backup miimon 100 && ip link add br0 type bridge &&
	ip link set eth0 master bond0 && ip link set bond0 master br0 && ip link add link br0 name tag7 type vlan id 7 &&
	for link in eth0 bond0 br0 tag7; do ip link set $link up; done &&
	ip address add 10.0.2.20/24 dev br0 && ip address add 10.0.2.15/24 dev br0 valid_lft 9999 preferred_lft 9999 &&
	ip address add 172.16.7.2/32 dev tag7 && ip route add 198.51.100.0/24 via 172.16.0.1 dev tag7 onlink &&
	udevadm settle && until ip neighbour show 10.0.2.2 dev br0 | grep -q REACHABLE; do ip neighbour replace 10.0.2.2 dev br0 use; sleep 1; done`

func TestOtherDisksAndNetworksAreAdoptedAndGivenBack(t *testing.T) {
	for _, c := range []struct {
		shape          vm.Shape
		image          debian.Recipe
		files          []vm.File
		prepare, check string
	}{
		{vm.BootAndLVM, debian.ServerWithNM, []vm.File{vm.Mask("systemd-networkd.service")}, stackLinks, "nmcli -t -f NAME connection show --active | grep -x osupgrade-tag7"},
		{vm.Btrfs, debian.Server, []vm.File{vm.Mask("systemd-networkd.service")}, "true", "grep 192.168.77.0 /etc/network/interfaces && test -f /run/osupgrade/machine/esp/osupgrade/grub/grubenv"},
		{vm.OnePartition, debian.ServerWithSELinux, []vm.File{enforcing}, "true", "getenforce | grep Enforcing && stat -c %C /home/admin/.ssh | grep ssh_home_t"},
		{vm.XFSOnRAID, debian.Server, nil, stackLinks, "grep DHCP=ipv4 /etc/systemd/network/*br0.network && ip -d link show bond0 | grep active-backup && mountpoint /data"},
	} {
		eachServer(t, []vm.Shape{c.shape}, func(t *testing.T, lab *vm.Lab, s *vm.Server) {
			noteOldSystem(s)
			s.Run(c.prepare)
			lab.UseRoot(c.image)
			before, good := s.SSH(identity), forServers(lab, "1.0.0", c.files...)
			s.RebootWith(adoptCommand(good), 2)
			s.WantVersion(good)
			if after := s.SSH(identity); after != before {
				t.Fatalf("the machine was:\n%s\nand is:\n%s", before, after)
			}
			s.Run(c.check + " && osupgrade doctor")
			s.RebootWith("osupgrade adopt --undo --yes --reboot", vm.OldSystem)
			wantOldSystemAsItWas(s)
		})
	}
}

func TestARescueSystemMendsAndUndoesAnAdoption(t *testing.T) {
	eachServer(t, []vm.Shape{vm.BootAndLVM}, func(t *testing.T, lab *vm.Lab, s *vm.Server) {
		noteOldSystem(s)
		good := forServers(lab, "1.0.0")
		s.Run("osupgrade adopt --yes " + good.Name + " && rm /boot/osupgrade/entries/2/.osupgrade/initrd && sync")
		s.PowerCut()

		rescue := lab.Install(lab.Release("rescue"), vm.Options{Machine: qemu.Config{Disks: []string{s.Disk}}})
		rescue.Boot()
		rescue.Run("vgchange -ay")
		wantIn(t, rescue.WantExit(1, "osupgrade doctor --disk /dev/vdb").Stdout, "initrd")
		wantIn(t, rescue.Run("osupgrade repair --disk /dev/vdb && osupgrade status --disk /dev/vdb"), "boot entry of deployment 2 anew", "Next boot: 1.0.0")
		rescue.Run("osupgrade adopt --undo --yes --disk /dev/vdb")
		rescue.PowerCut()

		s.PowerOn()
		s.WantBoots(vm.OldSystem)
		s.WaitUp()
		wantOldSystemAsItWas(s)
	})
}

func TestAdoptNamesEveryObstacleAndWritesNothing(t *testing.T) {
	eachServer(t, []vm.Shape{vm.LVMAlone}, func(t *testing.T, lab *vm.Lab, s *vm.Server) {
		noteOldSystem(s)
		wantIn(t, s.WantExit(2, "unshare --pid --fork --mount-proc osupgrade adopt --yes any").Stderr, "container")
		wantIn(t, s.WantExit(1, "mkdir /run/ostree-booted; osupgrade adopt --yes any; code=$?; rmdir /run/ostree-booted; exit $code").Stderr, "ostree")
		wantIn(t, s.WantExit(2, "osupgrade adopt --yes --share /var any").Stderr, "belongs to the system")

		lab.UseRoot(debian.Small)
		small := lab.Release("1.0.0")
		s.Run("fallocate -l $(($(df --output=avail / | tail -1) - 450000))K /home/filler")
		var r struct {
			Plan struct{ Obstacles []struct{ Reason string } }
		}
		testenv.Check(t, json.Unmarshal([]byte(s.WantExit(1, "osupgrade adopt --yes --json "+small.Name).Stdout), &r))
		var reasons []string
		for _, o := range r.Plan.Obstacles {
			reasons = append(reasons, o.Reason)
		}
		if want := []string{"no-counter", "no-root-assembly", "no-sudo", "no-space"}; !slices.Equal(reasons, want) {
			t.Fatalf("the obstacles are %v, want %v", reasons, want)
		}
		wantOldSystemAsItWas(s)
	})
}

func TestAdoptShowsItsPlanAndAsks(t *testing.T) {
	eachServer(t, []vm.Shape{vm.BootAndLVM}, func(t *testing.T, lab *vm.Lab, s *vm.Server) {
		noteOldSystem(s)
		good := forServers(lab, "1.0.0")
		plan := s.Run("osupgrade adopt --dry-run --share /var/lib/db " + good.Name)
		t.Log("\n" + plan)
		wantIn(t, unwrapped(plan), "Logins: root, admin", "Shared: /home, /root, /srv, /var/lib/db", "/var/lib/forgotten", "/boot needs", "nothing was changed")
		wantIn(t, s.Run("osupgrade adopt --dry-run --json "+good.Name), "ext4 on LVM", "rd.lvm.lv=old-vg/root", "console=ttyS0", "192.168.77.0/24 via 10.0.2.4", "SSH on 0.0.0.0:22")
		s.Run("rm -r /var/cache/osupgrade-adopt")

		kernel := lab.RootFile("boot/vmlinuz-*")
		kernel.Data = kernel.Data[:4<<20] + "tampered" + kernel.Data[4<<20+len("tampered"):]
		wantIn(t, unwrapped(s.WantExit(3, "osupgrade adopt --yes "+forServers(lab, "1.0.1", kernel).Name).Stdout), "Secure Boot would refuse its kernel")

		asked := s.WantExit(1, fmt.Sprintf("echo n | script -qec 'osupgrade adopt %s' /dev/null", good.Name)).Stdout
		wantIn(t, asked, "Go ahead? [y/N]", "nothing was changed")
		wantOldSystemAsItWas(s)
	})
}
