package network

import (
	"encoding/binary"
	"strconv"
)

// networkdFile sorts before any of the image's, since the first file that matches is the one used.
func networkdFile(l *Link, suffix string) string {
	return "systemd/network/00-osupgrade-" + l.Name + "." + suffix
}

func (l *Link) matchCard() *ini {
	match := new(ini).section("Match").set("Driver", l.Driver)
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
		if len(l.Addresses) == 0 {
			// Such a link may have no cable, and systemd-networkd-wait-online would hold up the boot.
			f.set("RequiredForOnline", "false")
		}
		if l.Kind == card && l.Master == nil && l.MAC != "" && l.MAC != l.CurrentMAC {
			f.set("MACAddress", l.CurrentMAC)
		}
		f.section("Network").set("IPv6AcceptRA", strconv.FormatBool(l.Adverts))
		if l.Master != nil {
			f.set(map[string]string{bond: "Bond", bridge: "Bridge"}[l.Master.Kind], l.Master.Name)
			if l.Master.Options["primary"] == l.Name {
				f.set("PrimarySlave", "true")
			}
		}
		for _, upper := range used {
			if upper.Parent == l {
				f.set("VLAN", upper.Name)
			}
		}
		if l.DHCP {
			n.addDHCPToNetworkd(f.set("DHCP", "ipv4").section("DHCPv4"), l)
		}
		if lines := l.PortOptions.spell(l.portTable(), inNetworkd); len(lines) > 0 {
			f.section("Bridge").add(lines)
		}
		l.addStatic(f)
		files[networkdFile(l, "network")] = f.String()
	}
}

func (n Network) addDHCPToNetworkd(f *ini, l *Link) {
	if lines, ok := networkdDUID(l.Lease.ClientID); ok {
		f.add(lines)
	} else {
		f.set("ClientIdentifier", "mac")
	}
	if metric, ok := l.leasedMetric(); ok {
		f.set("RouteMetric", strconv.Itoa(metric))
	}
	if n.ignoresLeasedGateway(l) {
		f.set("UseGateway", "false")
	}
}

// networkdDUID gives the settings for a client id of RFC 4361: a marker, an IAID of four bytes, and a DUID
// that starts with two bytes for its type. networkd can send no other id, except the MAC address.
func networkdDUID(id []byte) (lines []string, ok bool) {
	if len(id) < 8 || id[0] != duidMarker {
		return nil, false
	}
	kind, ok := map[uint16]string{1: "link-layer-time", 2: "vendor", 3: "link-layer", 4: "uuid"}[binary.BigEndian.Uint16(id[5:])]
	return []string{
		"ClientIdentifier=duid", "IAID=" + strconv.FormatUint(uint64(binary.BigEndian.Uint32(id[1:])), 10),
		"DUIDType=" + kind, "DUIDRawData=" + colonHex(id[7:]),
	}, ok
}

func (l *Link) netdev() string {
	f := new(ini).section("NetDev").set("Name", l.Name).set("Kind", l.Kind).set("MACAddress", l.CurrentMAC)
	if f.section(map[string]string{bond: "Bond", bridge: "Bridge", vlan: "VLAN"}[l.Kind]); l.Kind == vlan {
		f.set("Id", strconv.Itoa(l.VLAN))
	}
	return f.add(l.Options.spell(optionsOf[l.Kind], inNetworkd)).String()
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
