package vm_test

import (
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

// sideLinks puts a bridge with STP on a bond with an ARP monitor on a VLAN. None of them has an address.
const sideLinks = `ip link add link eth0 name tag8 type vlan id 8 loose_binding on &&
	ip link add bond1 type bond mode active-backup arp_interval 700 arp_ip_target 198.51.100.1,198.51.100.2 arp_validate all num_grat_arp 3 &&
	ip link set tag8 master bond1 && ip link set bond1 type bond primary tag8 &&
	ip link add br1 type bridge stp_state 1 priority 4096 forward_delay 400 && ip link set bond1 master br1 && ip link set bond1 type bridge_slave cost 7 &&
	for link in tag8 bond1 br1; do ip link set $link up; done`

const sideOptions = `ip -d link show tag8 | grep -o 'id 8 <.*>' && cd /sys/class/net &&
	grep . bond1/bonding/mode bond1/bonding/miimon bond1/bonding/arp_* bond1/bonding/primary bond1/bonding/num_grat_arp bond1/bonding/slaves \
		br1/bridge/stp_state br1/bridge/priority br1/bridge/forward_delay br1/brif/bond1/path_cost`

// wantSideOptions waits, since the trial does not wait for links without an address.
func wantSideOptions(s *vm.Server, want string) {
	s.Try(`for i in $(seq 60); do grep -qs 7 /sys/class/net/br1/brif/bond1/path_cost && grep -qs tag8 /sys/class/net/bond1/bonding/primary && break; sleep 1; done`)
	s.WantOutput(sideOptions, want)
}

// addTwins restarts the server with the cards eth1 and eth2, which have one MAC address. As on Azure, the kernel
// makes the second a port of the first.
func addTwins(s *vm.Server) {
	s.Run("sync")
	s.PowerCut()
	s.Config.Args = []string{"-netdev", "user,id=twins,restrict=on,ipv6=off", "-device", "virtio-net-pci,netdev=twins,failover=on,romfile="}
	s.PowerOn()
	s.WantBoots(vm.OldSystem)
	s.WaitUp()
	s.Run("ip link show eth2 | grep 'master eth1' && ip link set eth1 up && ip address add 172.16.9.2/24 dev eth1")
}

// QEMU's restricted network offers no router by DHCP, and the host's SSH goes to the second address.
const netplanSettings = `network:
  version: 2
  ethernets:
    eth0:
      dhcp4: true
      addresses: [10.0.2.20/24]
      routes: [{to: default, via: 10.0.2.2}]
`

// moveToNetplan gives the server netplan's generator, through the second disk, and has it replace ifupdown.
func moveToNetplan(t *testing.T, s *vm.Server) {
	root, err := debian.Netplan.Tar(t.Context())
	testenv.Check(t, err)
	dir := t.TempDir()
	testenv.Run(t, "tar", "-C", dir, "-xf", root, "--wildcards", "./usr/*netplan*", "./usr/lib/*/libg*-2.0.so*", "./usr/lib/*/libyaml-*")
	testenv.Run(t, "sh", "-c", `tar -C "$1" -cf - usr | dd conv=notrunc of="$2"`, "-", dir, s.Config.Disks[1])
	s.Run(`blockdev --flushbufs /dev/vdb && tar -C / --skip-old-files -xf /dev/vdb &&
		mkdir -p /etc/netplan && printf '` + netplanSettings + `' >/etc/netplan/50-lan.yaml && /usr/libexec/netplan/generate &&
		ln -s /dev/null /etc/systemd/network/50-lan.network && ifdown eth0 && rm /etc/systemd/system/*.wants/networking.service && systemctl start systemd-networkd`)
	s.Eventually("grep ADDRESS=10.0.2.15 /run/systemd/netif/leases/2 && ip route show default | grep 'proto static'")
}

func TestANetplanServerKeepsItsLeaseWhenNetworkManagerAdoptsIt(t *testing.T) {
	eachServer(t, []vm.Shape{vm.OnePartition}, func(t *testing.T, lab *vm.Lab, s *vm.Server) {
		addTwins(s)
		moveToNetplan(t, s)
		// This is the route that networkd adds to a DNS server behind the router.
		s.Run("ip route add 203.0.113.53 via 10.0.2.2 proto dhcp && " + sideLinks)
		before, options := s.SSH(identity), s.Run(sideOptions)
		clientID := s.Run("sed -n s/^CLIENTID=//p /run/systemd/netif/leases/2")
		if !strings.HasPrefix(clientID, "ff") {
			t.Fatalf("networkd's client id, %q, has no DUID", clientID)
		}

		lab.UseRoot(debian.ServerWithNM)
		good := forServers(lab, "1.0.0", vm.Mask("systemd-networkd.service"))
		s.RebootWith(adoptCommand(good), 2)
		s.WantVersion(good)
		if after := s.SSH(identity); after != before {
			t.Fatalf("the machine was:\n%s\nand is:\n%s", before, after)
		}
		wantIn(t, s.Run("ip address show eth0 dynamic"), "10.0.2.15/24")
		// QEMU's DHCP server goes by the MAC address, so only this shows what another server would see.
		s.WantOutput("nmcli -f DHCP4 device show eth0 | sed -n 's/.* dhcp_client_identifier = //p' | tr -d :", clientID)
		s.WantOutput("nmcli -t -f DEVICE,STATE device | grep '^eth[12]' | sort", "eth1:connected\neth2:unmanaged")
		wantSideOptions(s, options)
	})
}

// moveUsrToLVM puts /usr on a volume on the second disk. That is small, so the volume has only links to the files.
const moveUsrToLVM = `cp -al /usr /usr.files && wipefs -aq /dev/vdb && vgcreate -qy second /dev/vdb && lvcreate -qy -n usr -L 32M second &&
	mkfs.ext4 -q /dev/second/usr && mount /dev/second/usr /mnt && for dir in $(ls /usr); do ln -s ../usr.files/$dir /mnt; done && umount /mnt &&
	echo '/dev/mapper/second-usr /usr ext4 defaults 0 2' >>/etc/fstab && mount /usr`

func TestDracutAdoptsAServerWithUsrOnLVM(t *testing.T) {
	eachServer(t, []vm.Shape{vm.OnePartition}, func(t *testing.T, lab *vm.Lab, s *vm.Server) {
		s.Run(moveUsrToLVM)
		addTwins(s)
		s.Run(sideLinks)
		options := s.Run(sideOptions)

		lab.UseRoot(debian.DracutWithLVM)
		good := forServers(lab, "1.0.0")
		s.RebootWith(adoptCommand(good)+" --leave /usr.files", 2)
		s.WantVersion(good)
		s.WantOutput("findmnt -no SOURCE /run/osupgrade/machine/root/usr && osupgrade doctor >&2", "/dev/mapper/second-usr")
		s.WantOutput("networkctl --no-legend list eth1 eth2 | awk '{print $2, $NF}'", "eth1 configured\neth2 unmanaged")
		wantSideOptions(s, options)
	})
}
