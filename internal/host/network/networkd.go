package network

import (
	"strconv"
)

// networkdFile sorts before any of the image's, since the first file that matches is the one used.
func networkdFile(l *Link, suffix string) string {
	return "systemd/network/00-osupgrade-" + l.Name + "." + suffix
}

func (l *Link) matchCard() *ini {
	match := new(ini).section("Match")
	if l.MAC != "" {
		return match.set("PermanentMACAddress", l.MAC)
	}
	// What is built on a card has its address too, and another type.
	return match.set("MACAddress", l.CurrentMAC).set("Type", "ether")
}

func (n Network) writeNetworkd(files map[string]string) {
	used := n.used()
	for _, l := range used {
		f := new(ini).section("Match").set("Name", l.Name)
		if l.Kind == card {
			f = l.matchCard()
		} else {
			files[networkdFile(l, "netdev")] = l.netdev()
		}
		f.section("Link").set("MTUBytes", strconv.Itoa(l.MTU))
		if l.Kind == card && l.Master == nil && l.MAC != "" && l.MAC != l.CurrentMAC {
			f.set("MACAddress", l.CurrentMAC)
		}
		f.section("Network").set("IPv6AcceptRA", strconv.FormatBool(l.Adverts))
		if l.Master != nil {
			f.set(map[string]string{bond: "Bond", bridge: "Bridge"}[l.Master.Kind], l.Master.Name)
		}
		for _, upper := range used {
			if upper.Parent == l {
				f.set("VLAN", upper.Name)
			}
		}
		if l.DHCP {
			// A server knows the machine by its card, and networkd would name it by its machine id.
			f.set("DHCP", "ipv4").section("DHCPv4").set("ClientIdentifier", "mac")
		}
		l.addStatic(f)
		files[networkdFile(l, "network")] = f.String()
	}
}

func (l *Link) netdev() string {
	f := new(ini).section("NetDev").set("Name", l.Name).set("Kind", l.Kind).set("MACAddress", l.CurrentMAC)
	switch l.Kind {
	case vlan:
		f.section("VLAN").set("Id", strconv.Itoa(l.VLAN))
	case bond:
		f.section("Bond").set("Mode", l.Bond.Mode).set("TransmitHashPolicy", l.Bond.HashPolicy).
			set("LACPTransmitRate", l.Bond.LACPRate).set("MIIMonitorSec", strconv.Itoa(l.Bond.MonitorMillis)+"ms")
	}
	return f.String()
}

func (l *Link) addStatic(f *ini) {
	for _, a := range l.Addresses {
		if a.Automatic {
			continue
		}
		if f.section("Address").set("Address", a.String()); a.Peer.IsValid() {
			f.set("Peer", a.Peer.String())
		}
	}
	for _, r := range l.Routes {
		if r.Automatic {
			continue
		}
		f.section("Route").set("Destination", r.To.String()).set("Metric", strconv.Itoa(r.Metric))
		if r.Gateway.IsValid() {
			// networkd would wait for ever for a gateway that is outside the link's subnets.
			f.set("Gateway", r.Gateway.String()).set("GatewayOnLink", strconv.FormatBool(!l.isNeighbour(r)))
		}
	}
}

// isNeighbour reports whether the route's gateway is in one of the link's subnets.
func (l *Link) isNeighbour(r Route) bool {
	for _, a := range l.Addresses {
		if a.Contains(r.Gateway) {
			return !r.OnLink
		}
	}
	return r.Gateway.IsLinkLocalUnicast() && r.Gateway.Is6()
}
