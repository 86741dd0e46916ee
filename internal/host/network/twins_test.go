package network

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestOnlyTheCardOfAVirtualFunctionIsConfigured(t *testing.T) {
	const mac = "00:0d:3a:00:00:01"
	for _, twinIsThere := range []bool{true, false} {
		eth0 := &Link{Name: "eth0", Kind: card, MAC: mac, CurrentMAC: mac, Module: hyperV, Addresses: []Address{{Prefix: netip.MustParsePrefix("10.0.0.4/24")}}}
		links := map[int]*Link{2: eth0}
		if twinIsThere {
			links[3] = &Link{Name: "enP1s1", Kind: card, MAC: mac, CurrentMAC: mac, Module: "mlx5_core", Master: eth0}
		}
		dropTwins(links, func(name string) string { return map[string]string{"eth0": hyperV, "enP1s1": "mlx5_core"}[name] })
		n := Network{Links: slices.Collect(maps.Values(links))}
		if got := n.Drivers(); !slices.Equal(got, []Driver{{Link: "eth0", Module: hyperV}}) {
			t.Errorf("the image would need %v", got)
		}
		files := setupFor(t, n, "systemd-networkd.service")
		wantLines(t, files["systemd/network/00-osupgrade-eth0.link"], "Driver=hv_netvsc\nPermanentMACAddress="+mac)
		wantLines(t, files["systemd/network/00-osupgrade-eth0.network"], "Driver=hv_netvsc\nPermanentMACAddress="+mac)
		wantLines(t, files["systemd/network/00-osupgrade-eth0.twin.network"], "Driver=!hv_netvsc\nPermanentMACAddress="+mac, "Unmanaged=true")
		maps.Copy(files, setupFor(t, n, "+NetworkManager.service"))
		wantLines(t, files["NetworkManager/system-connections/osupgrade-eth0.nmconnection"], "[match]\ndriver=hv_netvsc")
		wantLines(t, files["NetworkManager/conf.d/osupgrade-eth0-twin.conf"], "managed=false")
		if names := strings.Join(slices.Collect(maps.Keys(files)), " "); strings.Contains(names, "enP1s1") {
			t.Errorf("the twin has settings: %s", names)
		}
	}
}
