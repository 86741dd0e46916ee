package network

import (
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/sysfs"
	"github.com/osupgrade/osupgrade/internal/judge"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// addBridge has no address, like one for virtual machines.
const addBridge = "ip link add eth0 type veth peer name lan; ip link add br0 type bridge; ip link set eth0 master br0; for l in lan eth0 br0; do ip link set $l up; done"

func (n Network) link(name string) *Link {
	for _, l := range n.Links {
		if l.Name == name {
			return l
		}
	}
	return &Link{}
}

func TestNetworkdBuildsTheSameBridgeAgain(t *testing.T) {
	isolate(t)
	shell(t, addBridge)
	if n := readHere(t); !maps.Equal(n.link("br0").Options, Options{"stp_state": "0"}) || len(n.link("eth0").PortOptions) > 0 {
		t.Errorf("a new bridge has %v, and its port %v", n.link("br0").Options, n.link("eth0").PortOptions)
	}
	shell(t, `ip link set eth0 down
		ip link set br0 type bridge stp_state 1 priority 4096 forward_delay 3000 hello_time 100 max_age 1000 ageing_time 6000 group_fwd_mask 0x4000 mcast_snooping 0
		ip link set eth0 type bridge_slave cost 7 priority 9 hairpin on; ip link set eth0 up`)
	old := readHere(t)
	keyfiles := setupFor(t, old, "+NetworkManager.service")
	wantLines(t, keyfiles["NetworkManager/system-connections/osupgrade-br0.nmconnection"],
		"stp=true", "priority=4096", "forward-delay=30", "hello-time=1", "max-age=10", "ageing-time=60", "group-forward-mask=16384", "multicast-snooping=false")
	wantLines(t, keyfiles["NetworkManager/system-connections/osupgrade-eth0.nmconnection"], "[bridge-port]\npath-cost=7\npriority=9\nhairpin-mode=true")

	shell(t, "ip link set eth0 type bridge_slave learning off flood off mcast_flood off mcast_to_unicast on fastleave on mcast_router 2 neigh_suppress on proxy_arp on proxy_arp_wifi on")
	old = readHere(t)
	shell(t, "ip link delete br0")
	startNetworkd(t, setupFor(t, old, "systemd-networkd.service"))
	waitFor(t, "a boot that waits for neither link", func() bool {
		return shell(t, "cat /run/systemd/netif/links/* 2>/dev/null | grep -c ^REQUIRED_FOR_ONLINE=no || true") == "2"
	})
	waitFor(t, "the same options", func() bool {
		n, err := read(os.DirFS("/"), isTestCard)
		return err == nil && maps.Equal(n.link("br0").Options, old.link("br0").Options) && maps.Equal(n.link("eth0").PortOptions, old.link("eth0").PortOptions)
	})
}

func TestAnOptionThatWouldBeLostIsAnObstacle(t *testing.T) {
	isolate(t)
	shell(t, addBridge+"; ip link set br0 type bridge mcast_query_interval 3000; ip link set eth0 type bridge_slave guard on locked on")
	n := readHere(t)
	for _, manager := range []string{"+NetworkManager.service", "+systemd-networkd.service"} {
		_, err := n.SetupFor(system(), judge.FilesOf(system(manager)))
		if err == nil || !strings.Contains(err.Error(), "br0 has multicast_query_interval=30,") || !strings.Contains(err.Error(), "eth0 has bpdu_guard=1, locked=1,") {
			t.Errorf("%s: got %v", manager, err)
		}
	}
	if _, err := n.SetupFor(system("+systemd-networkd.service", "etc/systemd/network/br0.network"), judge.FilesOf(system("+systemd-networkd.service"))); err != nil {
		t.Errorf("carried settings lose nothing, and yet: %v", err)
	}
}

// A guest's story builds a real bond. This kernel may have no driver for one.
func TestABondKeepsItsARPMonitor(t *testing.T) {
	dir := t.TempDir()
	for name, value := range map[string]string{
		"mode": "active-backup 1", "miimon": "0", "updelay": "200", "arp_interval": "500", "arp_ip_target": "192.0.2.1 192.0.2.2", "arp_validate": "all 3",
		"primary": "eth0", "lacp_rate": "fast 1", "xmit_hash_policy": "layer2 0", "ad_actor_system": "", "resend_igmp": "1",
	} {
		testenv.Check(t, os.WriteFile(dir+"/"+name, []byte(value+"\n"), 0o644))
	}
	bond0 := &Link{Name: "bond0", Kind: bond, Options: readBond(sysfs.Dir(dir))}
	n := Network{Links: []*Link{bond0, {Name: "eth0", Kind: card, MAC: "02:00:00:00:00:01", Master: bond0}}}
	wantLines(t, setupFor(t, n, "+NetworkManager.service")["NetworkManager/system-connections/osupgrade-bond0.nmconnection"],
		"[bond]\nmode=active-backup\nmiimon=0\narp_interval=500\narp_ip_target=192.0.2.1,192.0.2.2\narp_validate=all\nprimary=eth0\n")
	files := setupFor(t, n, "systemd-networkd.service")
	wantLines(t, files["systemd/network/00-osupgrade-bond0.netdev"], "[Bond]\nMode=active-backup\nMIIMonitorSec=0ms\nARPIntervalSec=500ms\nARPIPTargets=192.0.2.1 192.0.2.2\nARPValidate=all")
	wantLines(t, files["systemd/network/00-osupgrade-eth0.network"], "Bond=bond0\nPrimarySlave=true")

	bond0.Options["arp_validate"] = "filter"
	if _, err := n.SetupFor(system(), judge.FilesOf(system("systemd-networkd.service"))); err == nil || !strings.Contains(err.Error(), "bond0 has arp_validate=filter,") {
		t.Errorf("networkd knows no such value, and yet: %v", err)
	}
}
