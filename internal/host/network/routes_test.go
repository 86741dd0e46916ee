package network

import (
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/state"
)

func TestADestinationMustLeadToTheSameGateway(t *testing.T) {
	isolate(t)
	shell(t, `ip link add eth0 type veth peer name lan; ip link set eth0 up; ip link set lan up; ip address add 192.0.2.9/24 dev eth0
		ip route add default via 192.0.2.1; ip route add 10.0.0.0/8 via 192.0.2.2; ip route add 10.1.0.0/16 via 192.0.2.1
		ip route add 10.1.1.0/24 via 192.0.2.1; ip route add 10.2.0.0/16 dev eth0`)
	n := readHere(t)
	if got, want := n.Reach(t.Context()).Routes, []string{"0.0.0.0/0 via 192.0.2.1", "10.0.0.0/8 via 192.0.2.2", "10.1.0.0/16 via 192.0.2.1"}; !slices.Equal(got, want) {
		t.Errorf("the trial would wait for %q, want %q", got, want)
	}
	for route, holds := range map[string]bool{
		"203.0.113.53/32 via 192.0.2.1": true,
		"10.9.0.0/16 via 192.0.2.2":     true,
		"10.9.0.0/16 via 192.0.2.1":     false,
		"10.2.0.1/32 via 192.0.2.2":     false,
		"192.0.2.53/32 via 192.0.2.1":   false,
		"8.0.0.0/6 via 192.0.2.2":       false,
		"::/0 via fe80::1":              false,
		"no route":                      false,
	} {
		if got := len(n.lacks(state.Reach{Routes: []string{route}})) == 0; got != holds {
			t.Errorf("%s: got %v", route, got)
		}
	}
}

func TestOnlyAnUnmarkedDefaultRouteIsTakenForTheLeases(t *testing.T) {
	isolate(t)
	shell(t, "ip link add eth0 type veth peer name lan; ip link set eth0 up; ip link set lan up; ip address add 192.0.2.9/24 dev eth0 valid_lft 999 preferred_lft 999")
	for protocol, want := range map[string]string{"boot": "", "static": "0.0.0.0/0,192.0.2.1,0"} {
		shell(t, "ip route replace default via 192.0.2.1 proto "+protocol)
		keyfile := setupFor(t, readHere(t), "+NetworkManager.service")["NetworkManager/system-connections/osupgrade-eth0.nmconnection"]
		if got := variables(keyfile)["route1"]; got != want {
			t.Errorf("%s: got %q, want %q", protocol, got, want)
		}
	}
}
