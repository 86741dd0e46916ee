package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// writeKeyfiles gives NetworkManager a connection for each link.
func (n Network) writeKeyfiles(files map[string]string) {
	for _, l := range n.used() {
		f := new(ini).section("connection").set("id", "osupgrade-"+l.Name).set("autoconnect-priority", "100")
		if l.Kind == card {
			f.set("type", "ethernet")
		} else {
			f.set("type", l.Kind).set("interface-name", l.Name)
		}
		if l.Master != nil {
			f.set("master", l.Master.Name).set("slave-type", l.Master.Kind)
		}
		l.excludeTwinInKeyfile(f)
		if f.section("ethernet").set("mtu", strconv.Itoa(l.MTU)); l.Kind == card {
			f.set("mac-address", cmp.Or(l.MAC, l.CurrentMAC))
		}
		if l.Master == nil {
			f.set("cloned-mac-address", l.CurrentMAC)
		}
		if l.Kind != card {
			if f.section(l.Kind); l.Kind == vlan {
				f.set("id", strconv.Itoa(l.VLAN)).set("parent", l.Parent.Name)
			}
			f.add(l.Options.spell(optionsOf[l.Kind], inKeyfile))
		}
		if lines := l.PortOptions.spell(l.portTable(), inKeyfile); len(lines) > 0 {
			f.section(l.Master.Kind + "-port").add(lines)
		}
		if l.Master == nil {
			if n.addFamily(f.section("ipv4"), l, netip.Addr.Is4, l.DHCP, "disabled"); l.DHCP {
				n.addDHCPToKeyfile(f, l)
			}
			n.addFamily(f.section("ipv6").set("addr-gen-mode", "eui64"), l, netip.Addr.Is6, l.Adverts, "link-local")
		}
		files["NetworkManager/system-connections/osupgrade-"+l.Name+".nmconnection"] = f.String()
	}
}

func (n Network) addDHCPToKeyfile(f *ini, l *Link) {
	if l.sendsMAC() {
		f.set("dhcp-client-id", "mac")
	} else {
		f.set("dhcp-client-id", colonHex(l.Lease.ClientID))
	}
	if metric, ok := l.leasedMetric(); ok {
		f.set("route-metric", strconv.Itoa(metric))
	}
	if n.ignoresLeasedGateway(l) {
		f.set("never-default", "true")
	}
}

// addFamily takes the method for a link that has no address of this family.
func (n Network) addFamily(f *ini, l *Link, inFamily func(netip.Addr) bool, automatic bool, without string) {
	method, addresses, routes := without, 0, 0
	addRoute := func(to netip.Prefix, gateway netip.Addr, metric int) {
		if routes++; !gateway.IsValid() {
			gateway = netip.PrefixFrom(to.Addr(), 0).Masked().Addr()
		}
		f.set(fmt.Sprint("route", routes), fmt.Sprintf("%s,%s,%d", to, gateway, metric))
	}
	for _, a := range l.Addresses {
		if inFamily(a.Addr()) && !a.Automatic {
			method, addresses = "manual", addresses+1
			if f.set(fmt.Sprint("address", addresses), a.String()); a.Peer.IsValid() {
				addRoute(a.Peer.Masked(), netip.Addr{}, 0)
			}
		}
	}
	if automatic {
		method = "auto"
	}
	if f.set("method", method); method == without {
		return
	}
	for _, r := range l.Routes {
		if inFamily(r.To.Addr()) && !r.Automatic {
			if addRoute(r.To, r.Gateway, r.Metric); r.Gateway.IsValid() && !l.isNeighbour(r) {
				f.set(fmt.Sprintf("route%d_options", routes), "onlink=true")
			}
		}
	}
	// NetworkManager writes resolv.conf anew.
	f.set("dns", strings.Join(n.servers(inFamily), ";")).set("dns-search", strings.Join(n.Search, ";"))
}
