package network

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/osupgrade/osupgrade/internal/judge"
)

func TestARealServerLeasesTheSameAddressesAgain(t *testing.T) {
	isolate(t)
	addLeasingCard(t, "eth0", "02:00:00:00:00:01", "192.0.2", "203.0.113.1")
	addLeasingCard(t, "eth1", "02:00:00:00:00:02", "198.51.100", "203.0.113.2")
	// Neither id is one that networkd would arrive at by itself. The second card is not the way out.
	stop := startNetworkd(t, map[string]string{
		"systemd/network/0.network": "[Match]\nName=eth0\n[Network]\nDHCP=ipv4\n[DHCPv4]\nIAID=4000000001\nDUIDType=vendor\nDUIDRawData=00:00:ab:11:01:02:03:04:05:06:07:08\nRouteMetric=2000\n",
		"systemd/network/1.network": "[Match]\nName=eth1\n[Network]\nDHCP=ipv4\n[DHCPv4]\nIAID=7\nDUIDType=link-layer-time\nDUIDRawData=00:01:2c:00:00:01:02:00:00:00:00:09\nUseGateway=no\n",
	})
	var old Network
	waitFor(t, "two leases, with routes to their servers", func() bool {
		old = readHere(t)
		return strings.Count(shell(t, "ip route"), "203.0.113.") == 4 && !slices.ContainsFunc(old.Links, func(l *Link) bool { return !l.Lease.Known || len(l.Routes) < 2 })
	})
	old = readHere(t)
	reach := old.Reach(t.Context())
	if want := []string{"0.0.0.0/0 via 192.0.2.1", "203.0.113.2/32 via 198.51.100.1", "203.0.113.23/32 via 198.51.100.1"}; !slices.Equal(reach.Routes, want) {
		t.Errorf("the trial would wait for %q, want %q", reach.Routes, want)
	}
	keyfiles := setupFor(t, old, "+NetworkManager.service")
	wantLines(t, keyfiles["NetworkManager/system-connections/osupgrade-eth0.nmconnection"],
		"method=auto", "dhcp-client-id=ff:ee:6b:28:01:00:02:00:00:ab:11:01:02:03:04:05:06:07:08", "route-metric=2000")
	wantLines(t, keyfiles["NetworkManager/system-connections/osupgrade-eth1.nmconnection"], "never-default=true", "route1=203.0.113.2/32,198.51.100.1,1024")

	stop()
	shell(t, "ip -4 address flush eth0; ip -4 address flush eth1")
	if missing := readHere(t).lacks(reach); len(missing) != 5 {
		t.Fatalf("without a network only %q are missed", missing)
	}
	// Like any other client, this one adds no routes to the servers.
	files := setupFor(t, old, "systemd-networkd.service")
	for name := range files {
		files[name] = strings.Replace(files[name], "[DHCPv4]\n", "[DHCPv4]\nRoutesToDNS=no\nRoutesToNTP=no\n", 1)
	}
	startNetworkd(t, files)
	waitFor(t, strings.Join(slices.Concat(reach.Addresses, reach.Routes), ", "), func() bool { return len(readHere(t).lacks(reach)) == 0 })
	if got := shell(t, "ip route show default"); strings.Contains(got, "eth1") || !strings.Contains(got, "metric 2000") {
		t.Errorf("the default route is %s", got)
	}
}

// answer is a DHCP server's, for 192.0.2.9.
func answer(options string) string {
	return strings.Repeat("\x00", 16) + "\xc0\x00\x02\x09" + strings.Repeat("\x00", 216) + "\x63\x82\x53\x63\x35\x01\x05\x00" + options + "\xff"
}

func dhclientLeaseOf(address, more string) string {
	return "lease {\n  interface \"eth0\";\n  fixed-address " + address + ";\n" + more + "  expire 1 2027/01/04 14:00:00;\n}\n"
}

func TestEachClientsIDIsFound(t *testing.T) {
	const (
		static, unknown, mac = "static", "unknown", "mac"
		dhclient             = "dhclient\x00-4\x00-i\x00-lf\x00/var/lib/dhcp/dhclient.eth0.leases\x00eth0\x00"
		dhclientFile         = "var/lib/dhcp/dhclient.eth0.leases"
		duid                 = `default-duid "\000\001\000\0012\"\\\377";` + "\n"
		wickedFile           = "var/lib/wicked/lease-eth0-dhcp-ipv4.xml"
		wickedLease          = "<lease><family>ipv4</family><ipv4:dhcp><client-id>ff:00:00:00:01:00:01:00:01:2c</client-id><address>192.0.2.9</address></ipv4:dhcp></lease>"
		device               = "run/NetworkManager/devices/2"
		oldDevice            = "[device]\nconnection-uuid=u\n[dhcp4]\ndhcp4.ip_address=192.0.2.9\n"
		dhcpcd               = "dhcpcd: eth0 [ip4]"
		dhcpcdFile           = "var/lib/dhcpcd/eth0.lease"
	)
	lease := dhclientLeaseOf("192.0.2.8", "") + dhclientLeaseOf("192.0.2.9", "")
	for name, c := range map[string]struct {
		process string
		files   []string
		want    string
	}{
		"networkd":                  {"", []string{"run/systemd/netif/leases/2", "ADDRESS=192.0.2.9\nCLIENTID=ff0000000700020000ab11\n"}, "ff:00:00:00:07:00:02:00:00:ab:11"},
		"networkd, another address": {"", []string{"run/systemd/netif/leases/2", "ADDRESS=192.0.2.8\nCLIENTID=0102\n"}, static},

		"NetworkManager":            {"", []string{device, oldDevice + "dhcp4.dhcp_client_identifier=00:61:62\n"}, "00:61:62"},
		"NetworkManager 1.40":       {"", []string{device, oldDevice}, mac},
		"NetworkManager 1.40, text": {"", []string{device, oldDevice, "etc/sysconfig/network-scripts/ifcfg-eth0", "UUID=u\nDHCP_CLIENT_ID=\"ab\"\n"}, "00:61:62"},
		"NetworkManager 1.40, hash": {"", []string{device, oldDevice, "etc/NetworkManager/conf.d/id.conf", "[connection]\nipv4.dhcp-client-id=stable\n"}, unknown},
		"NetworkManager, now static": {
			"", []string{device, "[device]\nconnection-uuid=u\n", "var/lib/NetworkManager/internal-u-eth0.lease", "ADDRESS=192.0.2.9\n"}, static,
		},

		"dhclient -i":     {dhclient, []string{dhclientFile, duid + lease}, "ff:00:00:00:01:00:01:00:01:32:22:5c:ff"},
		"dhclient":        {"/sbin/dhclient\x00eth0\x00", []string{"var/lib/dhcp/dhclient.leases", duid + lease}, mac},
		"dhclient, ended": {"", []string{dhclientFile, duid + lease}, static},
		"dhclient, echo":  {dhclient, []string{dhclientFile, duid + dhclientLeaseOf("192.0.2.9", "  option dhcp-client-identifier 0:a:1f;\n")}, "00:0a:1f"},
		"dhclient, conf": {dhclient, []string{dhclientFile, duid + lease, "etc/dhcp/dhclient.conf", `interface "eth0" { send dhcp-client-identifier "ab"; }
send dhcp-client-identifier 1:2;
interface "eth1" { send dhcp-client-identifier "no"; }`}, "61:62"},
		"dhclient, hardware": {dhclient, []string{dhclientFile, duid + lease, "etc/dhcp/dhclient.conf", "send dhcp-client-identifier = hardware;\n#send dhcp-client-identifier 1:2;\n"}, mac},

		"wicked":             {"/usr/libexec/wicked/bin/wickedd-dhcp4", []string{wickedFile, wickedLease, "etc/sysconfig/network/ifcfg-eth0", "BOOTPROTO='dhcp'\n"}, "ff:00:00:00:01:00:01:00:01:2c"},
		"wicked, now static": {"wickedd-dhcp4", []string{wickedFile, wickedLease, "etc/sysconfig/network/ifcfg-eth0", "BOOTPROTO='static'\n"}, static},
		"wicked, ended":      {"", []string{wickedFile, wickedLease}, static},

		"dhcpcd":           {dhcpcd, []string{dhcpcdFile, answer(""), "etc/dhcpcd.conf", "#clientid\nduid\n", "var/lib/dhcpcd/duid", "00:04:aa\n"}, "ff:00:00:00:01:00:04:aa"},
		"dhcpcd, sections": {dhcpcd, []string{dhcpcdFile, answer(""), "etc/dhcpcd.conf", "duid 00:03:bb\ninterface eth0\niaid 258\ninterface eth1\nclientid x\n"}, "ff:00:00:01:02:00:03:bb"},
		"dhcpcd, MAC":      {dhcpcd, []string{dhcpcdFile, answer(""), "etc/dhcpcd.conf", "duid\nclientid\n"}, mac},
		"dhcpcd, echo":     {dhcpcd, []string{dhcpcdFile, answer("\x3d\x03\x00ab"), "etc/dhcpcd.conf", "duid\n"}, "00:61:62"},
		"dhcpcd, cut off":  {dhcpcd, []string{dhcpcdFile, answer("\x3d\x30\x00ab"), "etc/dhcpcd.conf", "duid\n"}, unknown},
	} {
		root := fstest.MapFS{"proc/77/cmdline": {Data: []byte(c.process)}}
		for pair := range slices.Chunk(c.files, 2) {
			root[pair[0]] = &fstest.MapFile{Data: []byte(pair[1])}
		}
		// As under wicked, the address has no lifetime.
		l := &Link{Name: "eth0", Kind: card, index: 2, CurrentMAC: "02:00:00:00:00:01", Addresses: []Address{{Prefix: netip.MustParsePrefix("192.0.2.9/24")}}}
		l.takeLease(readClients(root))
		s, err := Network{Links: []*Link{l}}.SetupFor(system(), judge.FilesOf(system("+NetworkManager.service")))
		keyfile := variables(strings.Split(s.Files["NetworkManager/system-connections/osupgrade-eth0.nmconnection"], "[ipv6]")[0])
		got := keyfile["dhcp-client-id"]
		if keyfile["method"] == "manual" && keyfile["address1"] == "192.0.2.9/24" {
			got += static
		} else if strings.Contains(s.How, "was not found") && got == mac {
			got = unknown
		}
		if got != c.want || err != nil || (keyfile["address1"] != "") != (got == static) {
			t.Errorf("%s: got %s, want %s: %v, %v", name, got, c.want, keyfile, err)
		}
	}
}

func TestAnIDThatNetworkdCannotSendIsAnObstacle(t *testing.T) {
	for id, refused := range map[string]bool{"00:61:62": true, "01:02:00:00:00:00:09": true, "01:02:00:00:00:00:01": false, "ff:00:00:00:01:00:09:aa": true, "ff:00": true} {
		n := Network{Links: []*Link{{
			Name: "eth0", Kind: card, CurrentMAC: "02:00:00:00:00:01", DHCP: true, Lease: Lease{ClientID: parseHex(id), Known: true},
			Addresses: []Address{{Prefix: netip.MustParsePrefix("192.0.2.9/24"), Automatic: true}},
		}}}
		_, err := n.SetupFor(system(), judge.FilesOf(system("systemd-networkd.service")))
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), id) {
			t.Errorf("%s: got %v", id, err)
		}
	}
}
